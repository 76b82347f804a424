package partition

import (
	"strings"

	"github.com/terrace/terrace/internal/meta"
)

// RewriteForRestore is this package's meta.Rewrite. It drops the marks on objects: an upload that
// was running during the backup may since have become the only copy of its records.
func RewriteForRestore(kv meta.KV, _, _ meta.Identity) ([]byte, error) {
	if !strings.HasPrefix(kv.Key, chainsPrefix) || !strings.Contains(kv.Key, "/"+deadKey) {
		return kv.Value, nil
	}
	var mark dead
	if err := meta.Decode(kv, chainVersion, &mark); err != nil || isObject(mark) {
		return nil, err
	}
	return kv.Value, nil
}
