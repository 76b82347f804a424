package partition

import (
	"context"
	"strings"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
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

// readOrPassOver is readSource, but a part of a coordinator's log that no bookie has, as a restored
// backup can name one, reads as one batch with no records. Otherwise the coordinator would never
// finish its replay. The readers of a user's topic get the error.
func (p *Partition) readOrPassOver(
	ctx context.Context, from source, offset int64, maxBytes int, origins *[]offload.Origin,
) (batches []recordbatch.Batch, vanished bool, err error) {
	batches, err = p.readSource(ctx, from, offset, maxBytes, origins)
	if err == nil || !p.Settings().Topic.Internal || from.reader != nil || !p.manager.ledgers.Vanished(ctx, from.Ledger) || p.moved(from) {
		return batches, false, err
	}
	p.log(zerolog.ErrorLevel).Uint64("ledger", uint64(from.Ledger)).
		Msg("no bookie has this part of a coordinator's log: what it held, such as committed offsets, is lost")
	empty := recordbatch.Build([]recordbatch.Record{{}}, recordbatch.BuildOptions{}).Emptied()
	empty.SetBaseOffset(from.End - 1)
	empty.SetLeaderEpoch(p.EpochAt(from.End - 1))
	if origins != nil {
		*origins = append(*origins, offload.Origin{})
	}
	return []recordbatch.Batch{empty}, true, nil
}
