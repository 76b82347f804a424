package partition

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/terrace/terrace/tenancy"
)

// startAll offers much work for each client, and counts by lane what starts.
func startAll(c *crew[client], clients ...client) (byClient map[client]int, byLane map[string]int) {
	c.offer(slices.Repeat(clients, 10), func(who client) client { return who }, 1)
	byClient, byLane = map[client]int{}, map[string]int{}
	for _, who, found := c.next(); found; _, who, found = c.next() {
		byClient[who]++
		byLane[who.lane]++
	}
	return byClient, byLane
}

func namespacesIn(lane string, count int) (clients []client) {
	for i := range count {
		clients = append(clients, client{lane, tenancy.NamespaceID(i + 1)})
	}
	return clients
}

func TestWorkersAreDividedBetweenNamespaces(t *testing.T) {
	c, two := newCrew[client](archiveCrew), namespacesIn("cold", 2)
	if got, _ := startAll(c, two[0]); got[two[0]] != archiveWorkers {
		t.Fatalf("alone, a namespace got %v", got)
	}
	if got, _ := startAll(c, two...); !maps.Equal(got, map[client]int{two[1]: archiveWorkers / 2}) {
		t.Errorf("with every worker held, a newcomer got %v", got)
	}
	c.finished(two[0], false, 1)
	if got, _ := startAll(c, two...); len(got) > 0 {
		t.Errorf("a namespace above its share got %v", got)
	}
}

func TestNamespacesTakeTurns(t *testing.T) {
	c, many := newCrew[client](archiveCrew), namespacesIn("cold", 3*archiveCrew.perLane)
	served := map[client]bool{}
	for range 3 {
		started, _ := startAll(c, many...)
		for who := range started {
			served[who] = true
			c.finished(who, false, 1)
		}
	}
	if len(served) != len(many) {
		t.Errorf("%d of %d namespaces have had a turn", len(served), len(many))
	}
}

func TestHungStoresLeaveWorkers(t *testing.T) {
	for _, c := range []struct {
		limits crewLimits
		hung   int
	}{{archiveCrew, 12}, {compactionCrew, 1}} {
		workers := newCrew[client](c.limits)
		for i := range c.hung {
			startAll(workers, namespacesIn(fmt.Sprint("hung", i), 20)...)
		}
		if _, got := startAll(workers, client{"healthy", 1}, client{internalLane, 1}); got["healthy"] == 0 || got[internalLane] == 0 {
			t.Errorf("beside %d stores that hang: %v", c.hung, got)
		}
	}
}

func TestCoordinatorsLogsAlwaysGetAWorker(t *testing.T) {
	c := newCrew[client](compactionCrew)
	for i := range 10 {
		startAll(c, client{fmt.Sprint("store", i), 1})
	}
	if _, got := startAll(c, client{internalLane, 1}); got[internalLane] != 1 {
		t.Errorf("got %v", got)
	}
}

func TestFailingNamespacesShareAFewWorkers(t *testing.T) {
	c := newCrew[client](archiveCrew)
	var failing []client
	for i := range 20 {
		failing = append(failing, client{fmt.Sprint("down", i), 1})
	}
	started, _ := startAll(c, failing...)
	for who := range started {
		c.finished(who, true, 1)
	}
	if got, _ := startAll(c, failing...); len(got) != archiveCrew.total/4 {
		t.Errorf("%d of them hold a worker", len(got))
	}
}
