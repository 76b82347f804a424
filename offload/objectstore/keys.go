package objectstore

import (
	"fmt"
	"io/fs"
	"strings"
)

// CheckKey refuses a key that could name something outside its store.
func CheckKey(key string) error {
	if !fs.ValidPath(key) || key == "." {
		return fmt.Errorf("%q is not a key: %w", key, fs.ErrInvalid)
	}
	return nil
}

// CheckPrefix does the same for the prefix of a listing.
func CheckPrefix(prefix string) error {
	if dir, ok := strings.CutSuffix(prefix, "/"); prefix != "" && (!ok || CheckKey(dir) != nil) {
		return fmt.Errorf("%q is not a prefix: %w", prefix, fs.ErrInvalid)
	}
	return nil
}
