package meta

import "fmt"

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

// Load gives apply each record as if it had just been written, for a Sink's Reset.
func Load(all []KV, apply func(Event) error) error {
	for _, kv := range all {
		if err := apply(Event{KV: kv}); err != nil {
			return err
		}
	}
	return nil
}
