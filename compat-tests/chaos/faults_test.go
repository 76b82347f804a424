package chaos

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	// A fault lasts for a time between these, and then until the clients have shown that they carry on.
	minHold = time.Second
	maxHold = 5 * time.Second
	// A storm's steps are too close together for the cluster to recover between them.
	stormSteps   = 12
	maxStormStep = 1500 * time.Millisecond

	flipsPerFile   = 3
	ballastTopic   = "ballast"
	ballastBytes   = 1000 << 10
	ballastWriters = 4
	diskBytes      = 128 << 20
	// shrunkDiskBytes has room for all but the ballast.
	shrunkDiskBytes = 32 << 20
)

// A fault begins on a healthy cluster, and has undone what it did when it returns.
type fault struct {
	name   string
	inject func(*phase)
}

var faults = []fault{
	{"kill -9", (*phase).killOne},
	{"kill -9 of all", (*phase).killAll},
	{"SIGTERM", (*phase).terminate},
	{"pause", (*phase).pause},
	{"two-way cut from all", func(p *phase) { p.cutOff(isolated) }},
	{"two-way cut from one", func(p *phase) { p.cutOff(estranged) }},
	{"one-way cut, outbound", func(p *phase) { p.cutOff(mute) }},
	{"one-way cut, inbound", (*phase).cutInbound},
	{"wiped bookie", (*phase).wipeOne},
	{"flipped bits", (*phase).flipBits},
	{"one full disk", func(p *phase) { p.fillDisks(1) }},
	{"two full disks", func(p *phase) { p.fillDisks(2) }},
	{"etcd outage", (*phase).cutEtcd},
	{"S3 outage", (*phase).stopS3},
	{"storm", (*phase).storm},
}

// A cut says which flows it holds back.
type cut func(f flow, victim, other int) bool

func isolated(f flow, victim, _ int) bool { return f.from == victim || f.to == victim }
func mute(f flow, victim, _ int) bool     { return f.from == victim }
func deaf(f flow, victim, _ int) bool     { return f.to == victim }
func etcdless(f flow, _, _ int) bool      { return f.etcd }

func estranged(f flow, victim, other int) bool {
	return isolated(f, victim, 0) && isolated(f, other, 0)
}

// firewalled leaves the victim the connections that it makes itself.
func firewalled(f flow, victim, _ int) bool { return isolated(f, victim, 0) && f.dialler != victim }

// phase is one fault of a run. Its random numbers are its own, so what one fault draws changes no other.
type phase struct {
	*run
	random *rand.Rand
	victim *harness.Node
}

func (p *phase) hold() { time.Sleep(minHold + time.Duration(p.random.Int64N(int64(maxHold-minHold)))) }

// endure holds a fault until each partition has been written, read and committed during it, in transactions too.
func (p *phase) endure() {
	p.t.Helper()
	p.hold()
	p.clients.sendAsNewcomers()
	p.clients.awaitClients()
	p.txns.awaitTransactions()
}

func (p *phase) killOne() {
	p.kill(p.victim)
	p.endure()
	p.start(p.victim)
}

func (p *phase) killAll() {
	p.Kill(p.t)
	for _, node := range p.Nodes {
		p.unplug(node)
	}
	p.start(p.others(p.victim)...)
	p.endure()
	p.start(p.victim)
}

func (p *phase) terminate() {
	p.stop(p.victim)
	p.endure()
	p.start(p.victim)
}

func (p *phase) pause() {
	p.victim.Pause(p.t)
	p.endure()
	p.victim.Resume(p.t)
}

func (p *phase) apply(c cut, victim *harness.Node) {
	other := p.others(victim)[p.random.IntN(len(p.Nodes)-1)]
	p.network.cut(func(f flow) bool { return c(f, victim.ID, other.ID) })
}

func (p *phase) heal() {
	if p.network.heal(p.random.IntN(2) == 0) == 0 {
		p.t.Error("the cut held nothing back")
	}
}

func (p *phase) cutOff(c cut) {
	p.apply(c, p.victim)
	p.endure()
	p.heal()
}

func (p *phase) cutInbound() {
	p.cutOff([]cut{deaf, firewalled}[p.random.IntN(2)])
}

// cutEtcd leaves each member alone. A partition that was between two ledgers has to wait, and with ledgers this small
// any may be, so the wait for acknowledgements is left to the test that has large ones.
func (p *phase) cutEtcd() {
	p.apply(etcdless, p.victim)
	p.awaitNoEtcd(len(p.Nodes))
	p.hold()
	p.heal()
}

func (p *phase) wipeOne() {
	lost := p.wipe(p.victim)
	p.clients.awaitAcks()
	p.replace(p.victim, lost)
}

// stopS3 awaits no consumer, since one that lags may need the bucket.
func (p *phase) stopS3() {
	if p.random.IntN(2) == 0 {
		p.s3.Pause(p.t)
		defer p.s3.Resume(p.t)
	} else {
		p.s3.Kill(p.t)
		defer p.s3.Start(p.t)
	}
	p.hold()
	p.clients.awaitAcks()
}

// storm kills, pauses and cuts any number of nodes at once. No disk is harmed, so nothing may be lost.
func (p *phase) storm() {
	paused, down := map[*harness.Node]bool{}, map[*harness.Node]bool{}
	restore := func(node *harness.Node) {
		if down[node] {
			p.launch(node)
		} else if paused[node] {
			node.Resume(p.t)
		}
		paused[node], down[node] = false, false
	}
	cuts := []cut{isolated, estranged, mute, deaf, firewalled, etcdless}
	for range stormSteps {
		switch node, choice := p.Nodes[p.random.IntN(len(p.Nodes))], p.random.IntN(6); {
		case down[node] || paused[node]:
			restore(node)
		case choice == 0:
			p.kill(node)
			down[node] = true
		case choice == 1:
			p.kill(node)
			p.launch(node)
		case choice == 2:
			node.Pause(p.t)
			paused[node] = true
		case choice == 3:
			p.network.heal(p.random.IntN(2) == 0)
		default:
			p.apply(cuts[p.random.IntN(len(cuts))], node)
		}
		time.Sleep(time.Duration(p.random.Int64N(int64(maxStormStep))))
	}
	p.network.heal(false)
	for _, node := range p.Nodes {
		restore(node)
	}
}

// flipBits damages, on one bookie, the files of the ledgers that await offload. A broker reads its own bookie first,
// so the victim is an owner, and its offload meets the damage. What no read met would lie in wait for the next fault,
// outside the fault model, so all those ledgers are freed in the end.
func (p *phase) flipBits() {
	before := p.total(damagedEntries)
	harness.Eventually(p.t, "a bookie to find flipped bits", func(context.Context) error {
		partitions := p.describe(slowNamespace, topicName)
		owner := p.Nodes[partitions[p.random.IntN(len(partitions))].Broker-1]
		files, paths, toBeRead := p.ledgerFiles(owner), []string{}, false
		for _, partition := range partitions {
			for _, segment := range partition.Segments {
				if path, held := files[segment.Ledger]; held {
					paths, toBeRead = append(paths, path), toBeRead || partition.Broker == owner.ID && segment.Tier == "hot"
				}
			}
		}
		if !toBeRead {
			time.Sleep(minHold) // Ledgers this small reach their files only at a checkpoint.
			return fmt.Errorf("%s has no file that it is yet to offload", owner.Name)
		}
		for _, path := range paths {
			harness.Check(p.t, "flipping bits", flipIn(path, p.random))
		}
		p.Admin(p.t, "offload", "run", slowNamespace)
		p.awaitHealthy()
		p.Admin(p.t, "offload", "run", "--free", slowNamespace)
		if p.sample(); p.total(damagedEntries) > before {
			return nil
		}
		return errors.New("no read has met any")
	})
}

// flipIn flips bits in bytes that are not zero, so as to miss the padding.
func flipIn(path string, random *rand.Rand) error {
	contents, err := os.ReadFile(path)
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	var used []int
	for i, b := range contents {
		if b != 0 {
			used = append(used, i)
		}
	}
	for range min(flipsPerFile, len(used)) {
		at := used[random.IntN(len(used))]
		if _, err := file.WriteAt([]byte{contents[at] ^ 1<<random.IntN(8)}, int64(at)); err != nil {
			return err
		}
	}
	return file.Sync()
}

// fillDisks writes ballast, and then takes the room on some disks away, since no producer can fill one. Deleting the
// ballast is all that it takes to bring them back.
func (p *phase) fillDisks(count int) {
	client := harness.Client(p.t, p.Seeds(), clientID(ballastNamespace))
	defer client.Close()
	harness.CreateTopic(p.t, client, ballastTopic, 1, nil)
	for range shrunkDiskBytes/(ballastWriters*ballastBytes) + 1 {
		harness.Eventually(p.t, "ballast to be written", func(context.Context) error { return p.sendBallast(ballastWriters) })
	}
	victims := append([]*harness.Node{p.victim}, p.others(p.victim)...)[:count]
	p.limitDisks(victims, shrunkDiskBytes)
	p.awaitReadOnly(count)
	if count == 1 {
		p.endure()
	} else {
		// With no quorum left, ballast piles up in its broker, which then refuses the other clients too.
		harness.Eventually(p.t, "a broker to bound what waits for the bookies", func(context.Context) error {
			if err := p.sendBallast(4 * ballastWriters); !errors.Is(err, kerr.NotEnoughReplicas) {
				return errors.Join(errors.New("nothing was refused"), err)
			}
			return nil
		})
		p.hold()
	}
	_, err := kadm.NewClient(client).DeleteTopic(p.t.Context(), ballastTopic)
	harness.Check(p.t, "deleting the ballast", err)
	p.awaitReadOnly(0)
	p.clients.awaitClients()
	p.limitDisks(victims, diskBytes)
}

func (p *phase) limitDisks(nodes []*harness.Node, bytes int) {
	for _, node := range nodes {
		p.sample()
		p.stop(node)
		node.Flags[slices.Index(node.Flags, "--disk-limit")+1] = strconv.Itoa(bytes)
		p.start(node)
	}
}

func (p *phase) awaitReadOnly(count int) {
	p.t.Helper()
	harness.Eventually(p.t, fmt.Sprint(count, " disks to be full"), func(ctx context.Context) error {
		const gauge = "terrace_bookie_read_only"
		if full, writable := p.nodesWith(ctx, gauge, 1), p.nodesWith(ctx, gauge, 0); full != count || full+writable != len(p.Nodes) {
			return fmt.Errorf("%d are full, and %d are not", full, writable)
		}
		return nil
	})
}

func (p *phase) sendBallast(batches int) error {
	var writers sync.WaitGroup
	errs := make([]error, batches)
	for i := range errs {
		writers.Go(func() {
			conn := p.clients.wire(ballastNamespace)
			defer conn.close()
			_, errs[i] = conn.produce(conn.leader(ballastTopic, 0), ballastTopic, 0, make([]byte, ballastBytes), time.Now())
		})
	}
	writers.Wait()
	return errors.Join(errs...)
}
