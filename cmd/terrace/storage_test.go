package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/offload/objectstore"
)

func TestOffloadAndTheLifeOfAStore(t *testing.T) {
	operate(t, 2, 1, func(o *operator) {
		url := objectstore.DirURL(o.TempDir())
		o.ok("store create cold --url "+url, "warning: every broker must see this same directory")
		o.ok("namespace set acme/prod offload.store=cold --server 127.0.0.2:9680")
		o.ok("store get cold", "driver: file", "used by: acme/prod (offload.store)")
		o.ok("store list", "cold file "+url+" - 1")
		o.fails("store set cold --url "+url+"/other", "cannot change")
		o.fails("store set cold", "nothing to change")
		o.ok("store set cold --driver file")

		o.produce("a.b", 30)
		o.produce("other", 10)
		o.ok("topic describe acme/prod/a.b", "0-29 30 KiB", "open -")
		o.ok("offload run acme/prod/a.b", "a.b 1 30 KiB 0 B")
		o.ok("topic describe acme/prod/a.b", "both cold")
		o.ok("topic list acme/prod", "a.b 1 1 30 KiB 30 KiB other 1 1 10 KiB 0 B")
		o.ok("offload run acme/prod --free", "a.b 0 0 B 30 KiB other 1 10 KiB 10 KiB")
		o.ok("topic list acme/prod", "a.b 1 1 0 B 30 KiB other 1 1 0 B 10 KiB")

		o.fails("store delete cold --force", "named by acme/prod (offload.store)")
		o.ok("namespace unset acme/prod offload.store")
		o.fails("store delete cold --force", "still holds segments")
		o.ok("namespace delete acme/prod --yes")
		time.Sleep(time.Minute)
		o.ok("store delete cold")
		o.fails("store get cold --server 127.0.0.2:9680", "terrace store list")
	})
}

func TestStatusNamesWhatIsWrong(t *testing.T) {
	operate(t, 2, 1, func(o *operator) {
		o.produce("orders", 1)
		o.ok("cluster status", "Health: ok", "Topics: 1", "node2.test:9092", "1 open")

		o.brokers[1].Kill()
		time.Sleep(10 * time.Second)
		o.ok("cluster status", "Problem: node 2 is down")
		o.ok("cluster forget 2")
		if status := decoded[admin.Status](o, "cluster status"); !status.Healthy || len(status.Nodes) != 1 {
			o.Errorf("got %+v", status)
		}

		o.brokers[0].Store.SetAvailable(false)
		o.ok("cluster status", "broker 1 cannot reach the metadata store")
		o.ok("namespace list", "acme/prod")
		o.fails("tenant create globex", "did not answer in time")
		o.brokers[0].Store.SetAvailable(true)
	})
}

func TestRetiringABookie(t *testing.T) {
	operate(t, 1, 4, func(o *operator) {
		o.ok("namespace set acme/prod ledger.max-age=1s")
		o.produce("orders", 10)
		time.Sleep(5 * time.Second)
		var holders []admin.Bookie
		for _, b := range decoded[admin.Storage](o, "bookie list").Bookies {
			if b.Ledgers > 0 {
				holders = append(holders, b)
			}
		}
		if len(holders) != 3 {
			o.Fatalf("the ledger is on %+v", holders)
		}
		id := holders[0].ID[:admin.ShortIDLength]
		o.fails("bookie forget --yes "+id, "terrace bookie drain "+id)
		o.ok("bookie drain "+id, "holds 1 ledger", "no ledger depends on bookie "+id)
		o.ok("bookie list", "draining up - 0", "Ledgers: 1, of which 0 open, 0 under-replicated")
		o.fails("bookie drain "+holders[1].ID, "need 3 bookies", "has 2 up and active")

		o.ok("bookie forget " + id)
		if output := o.ok("bookie list"); strings.Contains(output, id) {
			o.Errorf("the forgotten bookie is listed:\n%s", output)
		}
		o.ok("bookie reinstate "+id, "is active")
		o.ok("bookie list", id)
	})
}

func TestMetaMembersAndBackup(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("meta add 2")
		o.ok("meta list", "2 host:2380 up voter 2.0 KiB")
		o.fails("meta remove 2", "it is the last member")

		dir := o.TempDir()
		file := filepath.Join(dir, "backup")
		o.meta.backupErr = errors.New("no leader")
		o.fails("meta backup "+file, "no leader")
		o.meta.backup = strings.Repeat("x", 1<<16)
		o.fails("meta backup "+file, "nothing was saved")
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			o.Errorf("a failed backup left %v, %v", left, err)
		}

		o.meta.backupErr = nil
		o.ok("meta backup "+file, "saved 64 KiB")
		o.fails("meta backup "+file, "exists")
		if saved, err := os.ReadFile(file); err != nil || string(saved) != o.meta.backup {
			o.Errorf("the file has %d bytes, %v", len(saved), err)
		}
	})
}
