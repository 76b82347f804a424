package meta

import (
	"encoding/json"
	"fmt"
)

// Put returns the operation that stores a record: one byte of format version, then JSON.
// The record is a plain struct of the caller's, so failing to encode it is a bug.
func Put(key string, version byte, record any) Op {
	body, err := json.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("metadata record %s cannot be encoded: %v", key, err))
	}
	return Op{Key: key, Value: append([]byte{version}, body...)}
}

// Delete returns the operation that removes a key.
func Delete(key string) Op { return Op{Key: key, Delete: true} }

// Decode reads a record that Put stored, and refuses any other version by name.
func Decode(kv KV, version byte, record any) error {
	if len(kv.Value) == 0 {
		return fmt.Errorf("metadata record %s is empty", kv.Key)
	}
	if kv.Value[0] != version {
		return fmt.Errorf("metadata record %s has format version %d, and this release reads version %d",
			kv.Key, kv.Value[0], version)
	}
	if err := json.Unmarshal(kv.Value[1:], record); err != nil {
		return fmt.Errorf("metadata record %s: %w", kv.Key, err)
	}
	return nil
}

// Take decodes a record as Decode does, and only then hands it to keep, which may refuse it.
func Take[T any](kv KV, version byte, keep func(*T) error) error {
	record := new(T)
	if err := Decode(kv, version, record); err != nil {
		return err
	}
	if err := keep(record); err != nil {
		return fmt.Errorf("metadata record %s: %w", kv.Key, err)
	}
	return nil
}
