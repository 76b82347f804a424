package meta

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// A dump is all keys at one revision, and depends on nothing of etcd's. Numbers are little-endian.
//
//	version   1 byte: 1
//	magic     "terrace-meta"
//	entries   each: key length (4), key, value length (4), value; in the order of their keys
//	checksum  4 bytes: CRC-32C of all before it
const (
	dumpVersion   = 1
	dumpMagic     = "terrace-meta"
	checksumBytes = 4
	// maxDumpBytes is above what etcd can hold.
	maxDumpBytes = 8 << 30
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func writeDump(w io.Writer, all []KV) error {
	checksum := crc32.New(castagnoli)
	out := bufio.NewWriter(io.MultiWriter(w, checksum))
	entry := append([]byte{dumpVersion}, dumpMagic...)
	for _, kv := range all {
		entry = append(binary.LittleEndian.AppendUint32(entry, uint32(len(kv.Key))), kv.Key...)
		entry = append(binary.LittleEndian.AppendUint32(entry, uint32(len(kv.Value))), kv.Value...)
		if _, err := out.Write(entry); err != nil {
			return err
		}
		entry = entry[:0]
	}
	if _, err := out.Write(entry); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return binary.Write(w, binary.LittleEndian, checksum.Sum32())
}

func readDump(r io.Reader) ([]KV, error) {
	const headerBytes = 1 + len(dumpMagic)
	header := make([]byte, headerBytes)
	if _, err := io.ReadFull(r, header); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	if string(header[1:]) != dumpMagic {
		return nil, errors.New("this is not a backup of Terrace's metadata")
	}
	if header[0] != dumpVersion {
		return nil, fmt.Errorf("the backup has format version %d, and this release reads version %d", header[0], dumpVersion)
	}
	data, err := io.ReadAll(io.MultiReader(bytes.NewReader(header), io.LimitReader(r, maxDumpBytes)))
	if err != nil {
		return nil, err
	}
	end := len(data) - checksumBytes
	if end < headerBytes || crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, errors.New("the backup is damaged or cut short: its checksum does not match")
	}
	return parseDumpEntries(data[headerBytes:end])
}

func parseDumpEntries(data []byte) ([]KV, error) {
	var all []KV
	for previous := ""; len(data) > 0; previous = all[len(all)-1].Key {
		key, rest, keyFits := cutField(data)
		value, rest, valueFits := cutField(rest)
		if !keyFits || !valueFits || string(key) <= previous {
			return nil, fmt.Errorf("the backup is damaged: entry %d is malformed", len(all))
		}
		all, data = append(all, KV{Key: string(key), Value: value}), rest
	}
	return all, nil
}

func cutField(data []byte) (field, rest []byte, ok bool) {
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end:end], data[end:], true
}
