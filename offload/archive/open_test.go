package archive_test

import (
	"strings"
	"testing"

	"github.com/terrace/terrace/offload/archive"
)

func TestOpenNamesWhatIsWrongWithAStore(t *testing.T) {
	for phrase, store := range map[string]archive.Store{
		"the URL is empty":        {},
		"belongs in the endpoint": {URL: "http://127.0.0.1:9000/bucket"},
		"takes no endpoint":       {URL: "testdata/v1", Endpoint: "http://127.0.0.1:9000"},
		"there is no driver":      {URL: "testdata/v1", Driver: "tape"},
		"only the aws driver":     {URL: "s3://bucket", Endpoint: "http://127.0.0.1:9000", RoleARN: "role"},
	} {
		if _, err := archive.Open(t.Context(), store); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%+v: got %v, want %q", store, err, phrase)
		}
	}
}
