package archive_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/state"
)

var prod = state.Dir{Tenant: "acme", Namespace: "prod"}

func (f *fixture) remove(stem string) {
	for _, ext := range []string{".json", ".idx", ".log"} {
		must(f.T, os.Remove(filepath.Join(f.dir, stem+ext)))
	}
}

func TestDeletedRecordsAreHiddenAndKeptOnesAreNot(t *testing.T) {
	f := newFixture(t)
	f.writeValues(0, "a b")
	f.writeValues(3, "d e f")
	saved := state.State{Contents: state.Contents{Topics: []state.Topic{{Name: "orders", ID: f.name.TopicID, StartOffsets: []int64{5}, KeptFrom: []int64{4}}}}}
	must(t, prod.Save(t.Context(), file.New(f.dir), saved))
	f.want(archive.Filter{}, "4:e 5:f")
	f.want(archive.Filter{Deleted: true}, "0:a 1:b 3:d 4:e 5:f")
	if p := f.partition(); p.Start != 5 || len(p.Gaps()) > 0 {
		t.Errorf("it starts at %d, with the gaps %v", p.Start, p.Gaps())
	}

	must(t, prod.Save(t.Context(), file.New(f.dir), state.State{Deleted: []state.DeletedTopic{{Name: "orders", ID: f.name.TopicID}}}))
	f.want(archive.Filter{}, "")
	f.want(archive.Filter{Deleted: true, FromOffset: 5}, "5:f")
}

func TestAbortedRecordsOnRequest(t *testing.T) {
	f := newFixture(t)
	inTxn := recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: 7}, Transactional: true}
	f.write(0, format.Info{EndOffset: 1, Aborted: []format.AbortedTxn{{ProducerID: 7, LastOffset: 5}}}, batchOf(0, inTxn, "x"))
	f.want(archive.Filter{}, "")
	f.want(archive.Filter{Aborted: true}, "0:x")
}

func TestSegmentsPastATakeOverAreNeverRead(t *testing.T) {
	f := newFixture(t)
	f.writeValues(0, "a b")
	late := f.writeValues(2, "lost")
	claim := state.Claim{Writer: state.Writer{ClusterID: uuid.UUID{4}}, Finished: true, Ends: map[uuid.UUID][]int64{f.name.TopicID: {2}}}
	must(t, prod.Claim(t.Context(), file.New(f.dir), claim))
	f.want(archive.Filter{}, "0:a 1:b")
	f.wantSuperseded(late)
}

func TestReadingFollowsAMerge(t *testing.T) {
	f := newFixture(t)
	stems := []string{f.writeValues(0, "a"), f.writeValues(1, "b"), f.writeValues(2, "c")}
	listed, reader := f.partition(), archive.NewReader(f)
	var values []string
	var merged string
	for record, err := range reader.Records(t.Context(), listed, archive.Filter{}) {
		must(t, err)
		if values = append(values, string(record.Value)); record.Offset == 0 {
			merged = f.writeValues(0, "a b c d", stems...)
			for _, stem := range stems {
				f.remove(stem)
			}
		}
	}
	if got := strings.Join(values, " "); got != "a b c" || reader.Progress().Bytes == 0 {
		t.Errorf("got %q, with %+v", got, reader.Progress())
	}

	f.remove(merged)
	var last error
	for _, last = range reader.Records(t.Context(), listed, archive.Filter{}) {
		break
	}
	if !errors.Is(last, archive.ErrGone) || !strings.Contains(last.Error(), stems[0]) {
		t.Errorf("with no replacement it gives %v", last)
	}
}
