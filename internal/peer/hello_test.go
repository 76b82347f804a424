package peer

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

var sampleHello = Hello{Cluster: testCluster, Service: "bookie", Parameters: []byte{1, 2}}

func TestGoldenBytes(t *testing.T) {
	request := append(appendName(nil, "echo"), `"hi"`...)
	got := fmt.Sprintf("hello %x\nwelcome %x\nrefusal %x\ncall %x%x\ncancel %x\n",
		encodeHello(sampleHello),
		encodeGreeting(appendOutcome(nil, nil)),
		encodeGreeting(appendOutcome(nil, errors.Join(ErrWrongCluster))),
		appendNumbered(nil, 7, len(request)), request,
		appendNumbered(nil, 7, 0))
	want, err := os.ReadFile("testdata/v1.golden")
	if err != nil || got != string(want) {
		t.Errorf("the wire format changed (%v):\n%s", err, got)
	}
}

func TestBadHelloIsRefusedByName(t *testing.T) {
	for hello, want := range map[string]string{
		"\x09TRPC\x00\x00":     "version 9",
		"GET / HTTP/1.1\r\n":   "does not speak",
		"\x01TRPC\xff\xff":     "over the limit",
		"\x01TRPC\x02\x00\x01": "EOF",
		"\x01TRPC\x01\x00\x01": "cut short",
	} {
		_, err := readHello(strings.NewReader(hello))
		wantError(t, err, nil, want)
	}
}

func FuzzHello(f *testing.F) {
	f.Add(encodeHello(sampleHello))
	f.Fuzz(func(t *testing.T, data []byte) {
		if hello, err := readHello(bytes.NewReader(data)); err == nil && !bytes.HasPrefix(data, encodeHello(hello)) {
			t.Errorf("%x was read as %+v", data, hello)
		}
	})
}
