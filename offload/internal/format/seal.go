package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
)

const checksumMember = `"checksum"`

// Seal ends a JSON object, whose first member is "version", with the member "checksum": the
// CRC-32C, in hex, of every byte before its own name.
func Seal(object []byte) []byte {
	data := append(bytes.TrimSpace(bytes.TrimSuffix(object, []byte("}"))), ",\n  "...)
	return fmt.Appendf(data, "%s: \"%s\"\n}\n", checksumMember, checksumText(data))
}

// Unseal checks the version and the checksum of a sealed object, and decodes it.
func Unseal(data []byte, version int, into any) error {
	var envelope struct {
		Version  int    `json:"version"`
		Checksum string `json:"checksum"`
	}
	if err := json.Unmarshal(data, &envelope); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if envelope.Version > version {
		return unknownVersion(envelope.Version, version)
	}
	at := bytes.LastIndex(data, []byte(checksumMember))
	if at < 0 || checksumText(data[:at]) != envelope.Checksum {
		return fmt.Errorf("%w: it fails its checksum", ErrDamaged)
	}
	if envelope.Version != version {
		return fmt.Errorf("%w: its version is impossible", ErrDamaged)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

func checksumText(data []byte) string { return fmt.Sprintf("%08x", crc32.Checksum(data, castagnoli)) }
