package geo

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/compat-tests/harness"
)

const groupName = "billing"

// javaGroup is a consumer group of Kafka's Java client, which is in one cluster at a time.
type javaGroup struct {
	conn      net.Conn
	lines     *bufio.Scanner
	committed map[string]bool
}

func startJavaGroup(t *testing.T) *javaGroup {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	harness.Check(t, "listening for the JVM", err)
	defer listener.Close()
	g := &javaGroup{}
	t.Cleanup(func() { // After the JVM is killed, which would otherwise exit by itself.
		if g.conn != nil {
			g.conn.Close()
		}
	})
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	harness.NewProcess(t, "group", harness.Java(t, harness.CompileJava(t, "kafka-clients-4.4.0", "java"), "MovingGroup", port), "").Launch(t)
	harness.Check(t, "setting a deadline", listener.SetDeadline(time.Now().Add(harness.Patience)))
	g.conn, err = listener.Accept()
	harness.Check(t, "waiting for the JVM", err)
	g.lines, g.committed = bufio.NewScanner(g.conn), map[string]bool{}
	return g
}

// visit joins a cluster, stays until it has committed all the wanted values, and leaves. It returns the values that it
// got there although it had committed them before.
func (g *javaGroup) visit(o *topic, r harness.Region, protocol string, wanted ...[]string) (repeated []string) {
	t := o.t
	t.Helper()
	harness.Check(t, "setting a deadline", g.conn.SetDeadline(time.Now().Add(harness.Patience)))
	members := map[string]int{"classic": 2, "consumer": 1}[protocol]
	_, err := fmt.Fprintln(g.conn, strings.Join(r.Seeds(), ","), o.clientID(), groupName, o.name, protocol, members)
	missing := slices.Concat(wanted...)
	for err == nil && g.lines.Scan() && g.lines.Text() != "left" {
		outcome, value, _ := strings.Cut(g.lines.Text(), " ")
		if g.committed[value] {
			repeated = append(repeated, value)
		}
		if outcome != "committed" {
			continue
		}
		g.committed[value] = true
		if i := slices.Index(missing, value); i >= 0 {
			if missing = slices.Delete(missing, i, i+1); len(missing) == 0 {
				_, err = fmt.Fprintln(g.conn, "leave")
			}
		}
	}
	if err = errors.Join(err, g.lines.Err()); err != nil || g.lines.Text() != "left" {
		t.Fatalf("in %s the group has missed %q: %v", r.Name, missing, err)
	}
	return repeated
}

// expectRepeats fails for any value that is not among those allowed.
func expectRepeats(t *testing.T, when string, repeated, allowed []string) {
	t.Helper()
	if others := slices.DeleteFunc(repeated, func(value string) bool { return slices.Contains(allowed, value) }); len(others) > 0 {
		t.Errorf("%s, the group repeated %d records that it had committed: %q", when, len(others), others)
	}
}

func (w *world) groupsMove(t *testing.T) {
	g := startJavaGroup(t)
	if t.Run("active-passive", func(t *testing.T) { w.groupFollowsThePrimary(t, g) }) {
		t.Run("active-active", func(t *testing.T) { w.groupMovesBetweenActiveClusters(t, g) })
	}
}

func (w *world) groupFollowsThePrimary(t *testing.T, g *javaGroup) {
	o := newTopic(t, w.a, "acme/passive", "orders", "geo.clusters=a,b,c")
	first := o.produce(w.a, 40)
	o.awaitEnds(40, w.b, w.c)
	if _, err := o.try(w.b, 1); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a write to a copy: got %v, want POLICY_VIOLATION", err)
	}

	// The copies hear nothing of the commits until just before the switch, which must bring them.
	heal := w.isolate(t, w.a)
	g.visit(o, w.a, "classic", first, o.produce(w.a, 20))
	unread := o.produce(w.a, 10)
	heal()
	w.b.Admin(t, "geo", "promote", o.namespace)
	expectRepeats(t, "after a planned switch", g.visit(o, w.b, "classic", unread, o.produce(w.b, 10)), nil)
	if _, err := o.try(w.a, 1); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a write to the former primary: got %v, want POLICY_VIOLATION", err)
	}

	// The group commits past all that c will have, and c then gives those offsets to other records.
	o.awaitEnds(80, w.a, w.c)
	o.awaitCommits(w.c, groupName, 80)
	heal = w.isolate(t, w.b)
	g.visit(o, w.b, "consumer", o.produce(w.b, 20))
	w.c.Admin(t, "geo", "promote", o.namespace, "--force")
	replacing := o.produce(w.c, 30)
	heal()
	o.awaitEnds(110, w.a, w.b)
	read := o.produce(w.c, 5)
	expectRepeats(t, "in the returning primary", g.visit(o, w.b, "consumer", replacing, read), nil)
	o.awaitCommits(w.c, groupName, 115)
	expectRepeats(t, "after a forced promotion", g.visit(o, w.c, "consumer", o.produce(w.c, 5)), nil)
}

func (w *world) groupMovesBetweenActiveClusters(t *testing.T, g *javaGroup) {
	o := newTopic(t, w.a, "acme/active", "orders", "geo.clusters=a,b,c", "geo.mode=active-active")
	var everywhere []string
	for _, r := range slices.Concat(w.all(), w.all()) {
		everywhere = append(everywhere, o.produce(r, 10)...)
	}
	o.awaitEnds(60, w.all()...)

	// In b, records that the group has not read come before some that it has, at the offsets that those have in a.
	heal := w.isolate(t, w.a)
	unread, interleaved := slices.Concat(o.produce(w.b, 10), o.produce(w.c, 10)), o.produce(w.a, 15)
	g.visit(o, w.a, "consumer", everywhere, interleaved)
	heal()
	o.awaitEnds(95, w.all()...)
	o.awaitCommits(w.b, groupName, 60)
	expectRepeats(t, "after the first move", g.visit(o, w.b, "classic", unread, o.produce(w.b, 5)), interleaved)

	// It has read all there is, so it has nothing to repeat.
	o.awaitCommits(w.c, groupName, 100)
	expectRepeats(t, "after the second move", g.visit(o, w.c, "consumer", o.produce(w.a, 5)), nil)
}
