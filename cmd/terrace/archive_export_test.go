package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers/file"
)

func TestArchiveFormatsAreBinarySafe(t *testing.T) {
	f := newArchiveFixture(t)
	f.upload("blobs", 2, 0, 0, []recordbatch.Record{
		{Timestamp: 5, Key: []byte("k"), Value: []byte("\x00\n\xff"), Headers: []recordbatch.Header{{Key: "h", Value: []byte("1")}}}, {Timestamp: -1},
	})
	for flags, want := range map[string]string{
		"--raw":                                 "\x00\n\xff",
		"--format %V{big16}%v":                  "\x00\x03\x00\n\xff\x00\x00",
		`--format %t/%p/%o@%d:%k=%v{hex}\n`:     "blobs/0/0@5:k=000aff\nblobs/0/1@-1:=\n",
		"--to-offset 1 --format %H[%h{%k=%v;}]": "1[h=1;]",
	} {
		if got := f.run("cat DIR acme/prod/blobs "+flags, 0); got != want {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
	f.upload("marks", 3, 0, 0, []recordbatch.Record{{Value: []byte("<\x1b\x7f\u009b\u202eé")}})
	f.run("cat DIR acme/prod/marks --output json", 0, `"value":"<\u001b\u007f\u009b\u202eé"`)
	f.run("cat DIR --format %z", 1, "--format", "--help")
	f.run("cat DIR --raw --output json", 1, "choose one")
}

func TestArchiveLsAndVerifySelect(t *testing.T) {
	f := newArchiveFixture(t)
	for _, flags := range []string{"--from-offset 2 --to-offset 3", "--from-time 1002 --to-time 1003"} {
		if got := f.run("ls DIR --output json "+flags, 0, f.middle); strings.Count(got, `"stem"`) != 1 {
			t.Errorf("%s: got %s", flags, got)
		}
		f.run("verify DIR "+flags, 0, "1 segment intact")
	}
	f.run("verify DIR --from-time 7d", 1, "no segment is within")
	f.run("verify DIR --from-offset 50", 1, "no segment is within")
}

func TestArchiveExportGoesOnWhereItEnded(t *testing.T) {
	f := newArchiveFixture(t)
	f.run("export DIR --to DIR/lake", 0, "5 new records in 2 files")
	f.run("export DIR --to DIR/lake", 0, "0 new records")
	f.upload("Orders", 1, 0, 4, archiveValues(4, "e"))
	f.run("export DIR acme/prod/Orders --to DIR/lake", 0, "1 new record in 1 file")
	if paths, err := filepath.Glob(filepath.Join(f.dir, "lake/acme/prod/parquet/Orders/date=1970-01-01/*.parquet")); len(paths) != 3 {
		t.Errorf("got %q, %v", paths, err)
	}

	if err := os.Remove(filepath.Join(f.dir, f.middle+".json")); err != nil {
		t.Fatal(err)
	}
	f.run("export DIR", 1, "no segment holds offsets 2 to 2", "--allow-gaps")
	f.run("export DIR --allow-gaps", 0, "5 new records")
	f.upload("Orders", 2, 0, 0, archiveValues(0, "again"))
	f.run("export DIR --allow-gaps", 1, "--topic-id")
}

func TestArchiveProgressIsShownOnLongWorkAlone(t *testing.T) {
	dir := newArchiveFixture(t).dir
	synctest.Test(t, func(t *testing.T) {
		listing := archiveListing{reader: archive.NewReader(file.New(dir))}
		var err error
		if listing.partitions, err = listing.reader.List(t.Context(), ""); err != nil {
			t.Fatal(err)
		}
		if err := listing.reader.Verify(t.Context(), listing.partitions[0].Segments[0]); err != nil {
			t.Fatal(err)
		}
		for took, want := range map[time.Duration]int{archiveProgressEvery - time.Second: 0, 2*archiveProgressEvery + time.Second: 2} {
			var stderr strings.Builder
			cmd := &cobra.Command{}
			cmd.SetErr(&stderr)
			stop := showArchiveProgress(cmd, listing)
			time.Sleep(took)
			if stop(); strings.Count(stderr.String(), " of at most ") != want {
				t.Errorf("after %s it has said %q", took, &stderr)
			}
		}
	})
}
