package admin

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
	"github.com/terrace/terrace/tenancy"
)

// deafStore has a watch that never delivers, so a cache on it moves only when it is told to Sync.
type deafStore struct{ meta.Store }

func (deafStore) Watch(ctx context.Context, _ string, _ meta.Revision, _ func([]meta.Event)) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestEveryBrokerHasAChangeWhenItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partitiontest.NewCluster(t, 1)
		first, second := backendOf(c.AddBroker(clustertest.Broker(1))), backendOf(c.AddBroker(clustertest.Broker(2)))
		lagging, err := tenancy.Open(t.Context(), tenancy.Options{Store: deafStore{second.Store}})
		if err != nil {
			t.Fatal(err)
		}
		defer lagging.Close()
		second.Tenancy = lagging
		one, two := attached(first), attached(second)

		if reply := expect(t, one, `POST /v1/namespaces {"name":"public/new"}`, http.StatusOK, "created"); strings.Contains(reply, "warnings") {
			t.Errorf("got %s", reply)
		}
		if _, err := lagging.Route("default", "public/new/app"); err != nil {
			t.Errorf("the next connection to the other broker: %v", err)
		}

		if err := first.Tenancy.CreateTenant(t.Context(), "unannounced", nil); err != nil {
			t.Fatal(err)
		}
		expect(t, two, "GET /v1/tenants", http.StatusOK, "unannounced")
	})
}

type silentPeers struct{}

func (silentPeers) Call(ctx context.Context, _, _ string, _, _ any) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestASilentBrokerIsNamedAndHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partitiontest.NewCluster(t, 1)
		backend := backendOf(c.AddBroker(clustertest.Broker(1)))
		c.AddBroker(clustertest.Broker(2))
		backend.Peers = silentPeers{}
		h, start := attached(backend), time.Now()
		expect(t, h, `POST /v1/namespaces {"name":"public/new"}`, http.StatusOK, "broker 2 did not confirm")
		if waited := time.Since(start); waited >= 2*peerTimeout {
			t.Errorf("the change took %v", waited)
		}
		expect(t, h, "GET /v1/routes/seen", http.StatusOK, "clients of broker 2 are missing")
		expect(t, h, "GET /v1/cluster", http.StatusOK, "broker 2 does not answer")
	})
}

type unreachableOwners struct{ Partitions }

func (unreachableOwners) Describe(context.Context, *cluster.Topic) ([]partition.Description, error) {
	return nil, errors.New("no broker owns it")
}

func TestWhatCannotBeMeasuredIsNotTakenForEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := partitiontest.NewBroker(t)
		if _, err := b.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: 1, Name: "orders", Partitions: 1}); err != nil {
			t.Fatal(err)
		}
		backend := backendOf(b)
		backend.Partitions = unreachableOwners{}
		h := attached(backend)
		const path = "/v1/namespaces/public/default"
		expect(t, h, "PATCH "+path+` {"set":{"retention.time":"1d"}}`, StatusUnconfirmed, "unknown amount in 1 more topic")
		expect(t, h, "PATCH "+path+` {"set":{"retention.time":"30d"}}`, http.StatusOK, "30d")
		expect(t, h, "GET "+path+"/topics", http.StatusOK, `"error":"no broker owns it"`)
		expect(t, h, "GET "+path+"/topics/orders", http.StatusServiceUnavailable, "no broker owns it")
	})
}

type noObserver struct{}

func (noObserver) Confirmed(*ledgers.Writer, bookie.EntryID) {}
func (noObserver) Failed(*ledgers.Writer, error)             {}

func TestForgettingTheWipedBookieOfANode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := backendOf(partitiontest.NewBroker(t))
		storage := ledgerstest.New(t, 1)
		backend.Ledgers = storage.Client
		h := attached(backend)
		if _, err := storage.Client.Create(t.Context(), ledgers.Spec{}, noObserver{}, func(ledgers.ID) meta.Txn { return meta.Txn{} }); err != nil {
			t.Fatal(err)
		}
		wiped := storage.Client.Bookies()[0]
		storage.Bookies[0].SetDown(true)
		storage.AddBookie(ledgers.BookieInfo{Node: wiped.Node, Addr: wiped.Addr})
		time.Sleep(10 * time.Second)

		expect(t, h, "GET /v1/cluster", http.StatusOK, "terrace bookie forget "+shortID(wiped))
		expect(t, h, "POST /v1/bookies/1/forget", StatusUnconfirmed, "copies of 1 ledger, of which up to 1 have records with no other copy")
		expect(t, h, "POST /v1/bookies/1/forget?confirm=true", http.StatusOK, "forgot bookie "+shortID(wiped))
		expect(t, h, "POST /v1/bookies/1/forget", http.StatusConflict, "name one by its ID")
	})
}

// An operator's script can be quicker than the poll by which a broker learns of its bookies.
func TestBookieCommandsDoNotGoByTheLastPoll(t *testing.T) {
	start := func(t *testing.T, bookies int) (*Handler, *ledgerstest.Cluster, ledgers.BookieStatus) {
		backend := backendOf(partitiontest.NewBroker(t))
		storage := ledgerstest.New(t, 1)
		backend.Ledgers = storage.Client
		if _, err := storage.Client.Create(t.Context(), ledgers.Spec{}, noObserver{}, func(ledgers.ID) meta.Txn { return meta.Txn{} }); err != nil {
			t.Fatal(err)
		}
		for node := 2; node <= bookies; node++ {
			storage.Bookies = append(storage.Bookies, storage.AddBookie(ledgers.BookieInfo{Node: int32(node)}))
		}
		synctest.Wait()
		return attached(backend), storage, storage.Client.Bookies()[0]
	}
	for name, test := range map[string]func(*testing.T){
		"forget one that has just died": func(t *testing.T) {
			h, storage, holder := start(t, 1)
			storage.Bookies[0].SetDown(true)
			expect(t, h, "POST /v1/bookies/"+shortID(holder)+"/forget?confirm=true", http.StatusOK, "forgot bookie "+shortID(holder))
		},
		"forget by node just after a wipe": func(t *testing.T) {
			h, storage, holder := start(t, 1)
			storage.Bookies[0].SetDown(true)
			storage.AddBookie(ledgers.BookieInfo{Node: holder.Node, Addr: holder.Addr})
			expect(t, h, "POST /v1/bookies/1/forget?confirm=true", http.StatusOK, "forgot bookie "+shortID(holder))
		},
		"drain onto one that has just died": func(t *testing.T) {
			h, storage, _ := start(t, 2)
			storage.Bookies[1].SetDown(true)
			expect(t, h, "POST /v1/bookies/1/drain", http.StatusConflict, "has 0 up and active")
		},
		"drain onto one that has just returned": func(t *testing.T) {
			h, storage, _ := start(t, 2)
			storage.Bookies[1].SetDown(true)
			time.Sleep(10 * time.Second)
			synctest.Wait()
			storage.Bookies[1].SetDown(false)
			expect(t, h, "POST /v1/bookies/1/drain", http.StatusOK, "draining bookie")
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
	}
}
