package partition

import (
	"context"
	"strings"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
)

// RewriteForRestore is this package's meta.Rewrite. It drops the marks on uploads: one that
// was running during the backup may since have become the only copy of its records.
func RewriteForRestore(kv meta.KV, _, _ meta.Identity) ([]byte, error) {
	if !strings.HasPrefix(kv.Key, chainsPrefix) || !strings.Contains(kv.Key, "/"+deadKey) {
		return kv.Value, nil
	}
	var mark dead
	if err := meta.Decode(kv, chainVersion, &mark); err != nil || isObject(mark) && !mark.Dropped {
		return nil, err
	}
	return kv.Value, nil
}

// passOverVanished trims a coordinator's log past a segment that no bookie has, as a restored
// backup can name one. Otherwise the coordinator would never finish its replay. A user's topic
// keeps such a segment, and its readers get an error.
func (p *Partition) passOverVanished(ctx context.Context, from source) bool {
	if !p.Settings().Topic.Internal || from.reader != nil || !p.manager.ledgers.Vanished(ctx, from.Ledger) {
		return false
	}
	p.log(zerolog.ErrorLevel).Uint64("ledger", uint64(from.Ledger)).
		Msg("no bookie has this part of a coordinator's log: what it held, such as committed offsets, is lost")
	return p.Trim(ctx, from.End) == nil
}
