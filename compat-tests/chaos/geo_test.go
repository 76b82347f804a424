package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	passiveNamespace = "acme/passive"
	activeNamespace  = "acme/active"
	// geoRoundTrip keeps some records on their way whenever a fault strikes.
	geoRoundTrip = 20 * time.Millisecond
	// geoRounds is how much each producer does while a fault lasts.
	geoRounds = 3
)

type geoRegion struct {
	harness.Region
	rig *rig
}

// geoRun is three clusters, the links between them, and the producers of a namespace in each mode.
type geoRun struct {
	t               *testing.T
	regions         []*geoRegion
	links           map[[2]*geoRegion][]*harness.Proxy // By who dials whom.
	primary         *geoRegion
	passive, active *geoWorkload
}

var geoFaults = []struct {
	name   string
	inject func(*geoRun, *rand.Rand)
}{
	{"a link of the primary is cut", (*geoRun).cutLink},
	{"connections are reset again and again", (*geoRun).flap},
	{"kill -9 of one node of three", (*geoRun).killNode},
	{"kill -9 of the primary and another cluster", (*geoRun).killBothSides},
	{"a cluster is cut off until its backlog is in the bucket", (*geoRun).fallFarBehind},
	{"a planned switch", (*geoRun).switchOver},
	{"a planned switch, with kill -9 of one side", (*geoRun).killDuringSwitch},
	{"a forced promotion, while the primary takes writes", func(r *geoRun, random *rand.Rand) { r.failOver(random, false) }},
	{"a forced promotion, after kill -9 of the primary", func(r *geoRun, random *rand.Rand) { r.failOver(random, true) }},
}

// TestReplication has rounds of faults between clusters, as TestChaos has within one.
func TestReplication(t *testing.T) {
	seed, duration := chaosSettings(t)
	schedule := rand.New(rand.NewPCG(seed, 0))
	r, began := startGeoRun(t, schedule), time.Now()
	for count := 0; !t.Failed() && (count == 0 || time.Since(began) < duration); count++ {
		for _, i := range schedule.Perm(len(geoFaults)) {
			t.Logf("%s  %s (primary: %s)", time.Now().UTC().Format("15:04:05.000"), geoFaults[i].name, r.primary.Name)
			geoFaults[i].inject(r, rand.New(rand.NewPCG(seed, schedule.Uint64())))
			r.awaitWrites()
			for _, region := range r.regions {
				region.rig.sample()
			}
		}
	}
	r.finish()
}

func startGeoRun(t *testing.T, schedule *rand.Rand) *geoRun {
	r, s3 := &geoRun{t: t, links: map[[2]*geoRegion][]*harness.Proxy{}}, harness.StartMinIO(t)
	for i, nodes := range []int{3, 1, 1} {
		rig := newRig(t, harness.Nodes(nodes))
		r.regions = append(r.regions, &geoRegion{harness.NewRegion(string(rune('a'+i)), rig.Cluster), rig})
		rig.launch(rig.Nodes...)
	}
	for _, region := range r.regions {
		region.Start(t)
		region.Admin(t, "store", "create", "cold", "--url", s3.URL+"-"+region.Name, "--endpoint", s3.Endpoint, "--geo-region", region.Name)
		region.Admin(t, "tenant", "create", "acme", "geo.allowed-clusters=a,b,c",
			"ledger.max-size=64KiB", "ledger.max-age=2s", "offload.store=cold", "offload.deletion-lag=0")
	}
	for _, region := range r.regions {
		for _, other := range r.others(region) {
			r.links[[2]*geoRegion{region, other}] = region.AddRemote(t, other.Region, harness.ProxyOptions{RoundTrip: geoRoundTrip})
		}
	}
	r.primary = r.regions[0]
	r.primary.Admin(t, "namespace", "create", passiveNamespace, "geo.clusters=a,b,c")
	r.primary.Admin(t, "namespace", "create", activeNamespace, "geo.clusters=a,b,c", "geo.mode=active-active", "geo.origin-header=on")
	r.passive = startGeoWorkload(t, schedule, passiveNamespace, false, r.regions)
	r.active = startGeoWorkload(t, schedule, activeNamespace, true, r.regions)
	r.awaitWrites()
	r.awaitReplicated()
	return r
}

func (r *geoRun) finish() {
	r.t.Logf("%s  the producers stop", time.Now().UTC().Format("15:04:05.000"))
	workloads := []*geoWorkload{r.passive, r.active}
	for _, w := range workloads {
		w.stop(r.regions)
	}
	for _, w := range workloads {
		for _, region := range r.regions {
			status := region.AwaitGeoStatus(r.t, w.namespace, "the backlog to go", harness.GeoStatus.Settled)
			if slices.ContainsFunc(status.Remotes, func(link harness.GeoLink) bool { return len(link.Gaps)+len(link.Notes) > 0 }) {
				r.t.Errorf("%s reports %+v of %s", region.Name, status, w.namespace)
			}
		}
		w.check(r.regions)
	}
	for _, region := range r.regions {
		for _, counter := range []string{"sealed_ledgers", "offloaded_bytes", "compacted_bytes"} {
			harness.Eventually(r.t, counter+" in "+region.Name, func(context.Context) error {
				if region.rig.sample(); region.rig.total("terrace_partition_"+counter+"_total") == 0 {
					return fmt.Errorf("%s counts none", region.Name)
				}
				return nil
			})
		}
	}
}

func (r *geoRun) others(region *geoRegion) []*geoRegion {
	return slices.DeleteFunc(slices.Clone(r.regions), func(other *geoRegion) bool { return other == region })
}

func (r *geoRun) anyCopy(random *rand.Rand) *geoRegion { return r.others(r.primary)[random.IntN(2)] }

// awaitWrites shows, in a fault, that replication holds no producer back.
func (r *geoRun) awaitWrites() {
	r.t.Helper()
	r.passive.awaitWrites(geoRounds, r.primary)
	r.active.awaitWrites(geoRounds, r.regions...)
}

// awaitReplicated returns a mark of the passive namespace. Every copy follows the primary, and has what was settled before.
func (r *geoRun) awaitReplicated() (mark int) {
	r.t.Helper()
	mark = r.passive.mark()
	r.passive.awaitWrites(2, r.primary) // A transaction's markers are written before the next one's records.
	var ends kadm.ListedOffsets
	harness.Eventually(r.t, "the primary's ends", func(ctx context.Context) (err error) {
		ends, err = r.passive.stableEnds(ctx, r.primary, paymentsTopic, accountsTopic)
		return err
	})
	for _, region := range r.others(r.primary) {
		for _, log := range r.passive.logs {
			// Its end alone would not tell, since a copy may still have a tail of its own.
			harness.Eventually(r.t, region.Name+" to catch up in "+log.String(), func(ctx context.Context) error {
				return r.passive.hasSince(ctx, region, log, ends[log.Topic][log.Index].Offset, r.primary.Name, mark)
			})
		}
	}
	return mark
}

// cut silences the links between a cluster and some others, and returns what heals them.
func (r *geoRun) cut(random *rand.Rand, region *geoRegion, others ...*geoRegion) (heal func()) {
	var proxies []*harness.Proxy
	for _, other := range others {
		proxies = slices.Concat(proxies, r.links[[2]*geoRegion{region, other}], r.links[[2]*geoRegion{other, region}])
	}
	for _, proxy := range proxies {
		proxy.Cut()
	}
	return func() {
		for _, proxy := range proxies {
			if random.IntN(2) == 0 { // Otherwise what was held back arrives late.
				proxy.Reset()
			}
			proxy.Heal()
		}
	}
}

func (r *geoRun) cutLink(random *rand.Rand) {
	defer r.cut(random, r.primary, r.anyCopy(random))()
	r.awaitWrites()
}

func (r *geoRun) flap(*rand.Rand) {
	for range 3 {
		for _, proxies := range r.links {
			for _, proxy := range proxies {
				proxy.Reset()
			}
		}
		r.active.awaitWrites(geoRounds, r.regions...)
	}
}

func (r *geoRun) killNode(random *rand.Rand) {
	rig := r.regions[0].rig
	victim := rig.Nodes[random.IntN(len(rig.Nodes))]
	rig.kill(victim)
	r.awaitWrites()
	rig.start(victim)
}

func (r *geoRun) restart(regions ...*geoRegion) {
	for _, region := range regions {
		region.rig.launch(region.Nodes...)
	}
	for _, region := range regions {
		region.Start(r.t)
	}
}

func (r *geoRun) killBothSides(random *rand.Rand) {
	other := r.anyCopy(random)
	r.primary.Kill(r.t)
	other.Kill(r.t)
	r.restart(r.primary, other)
}

// fallFarBehind restarts the source as well, so that no cache has what it must send.
func (r *geoRun) fallFarBehind(random *rand.Rand) {
	source := r.regions[1+random.IntN(2)]
	defer r.cut(random, source, r.others(source)...)()
	// What is written from here on is in the ledger that is open, or in later ones.
	later := len(source.rig.describe(activeNamespace, paymentsTopic)[0].Segments)
	harness.Eventually(r.t, "the backlog to leave the bookies", func(context.Context) error {
		if segments := source.rig.describe(activeNamespace, paymentsTopic)[0].Segments; len(segments) <= later || segments[later].Tier != "cold" {
			return fmt.Errorf("%s has the segments %+v", source.Name, segments)
		}
		return nil
	})
	source.Kill(r.t)
	r.restart(source)
}

func (r *geoRun) promotion(region *geoRegion, flags ...string) harness.Command {
	return region.Nodes[0].CLI(append([]string{"geo", "promote", passiveNamespace, "--output", "json"}, flags...)...)
}

// awaitPromotion tries again, as an operator would while a link or a cluster is still on its way back.
func (r *geoRun) awaitPromotion(region *geoRegion) {
	r.t.Helper()
	harness.Eventually(r.t, "the switch to "+region.Name, func(ctx context.Context) error {
		_, err := r.promotion(region, "--timeout", "30s").Output(ctx)
		return err
	})
	r.follow(region)
}

func (r *geoRun) follow(primary *geoRegion) {
	r.passive.want(r.primary.Name, false)
	r.passive.want(primary.Name, true)
	r.primary = primary
}

func (r *geoRun) switchOver(random *rand.Rand) {
	r.awaitReplicated()
	r.awaitPromotion(r.anyCopy(random))
}

func (r *geoRun) killDuringSwitch(random *rand.Rand) {
	r.awaitReplicated()
	successor, promoting := r.anyCopy(random), newCrew(r.t)
	victim := []*geoRegion{r.primary, successor}[random.IntN(2)]
	promoting.start(func(ctx context.Context) {
		for range ticks(ctx, geoTick) {
			if _, err := r.promotion(successor).Output(ctx); err == nil {
				return
			}
		}
	})
	defer promoting.stop()
	harness.Eventually(r.t, "the switch to begin", func(ctx context.Context) error {
		var statuses []harness.GeoStatus
		err := getJSON(ctx, r.primary.Nodes[0], "/v1/namespaces/"+passiveNamespace+"/geo", &statuses)
		if err == nil && statuses[0].Role == "primary" {
			err = fmt.Errorf("%s is still the primary", r.primary.Name)
		}
		return err
	})
	victim.Kill(r.t)
	r.restart(victim)
	r.awaitPromotion(successor)
}

// failOver cuts the successor off first, so that the third cluster is ahead of it and has a tail to set aside too.
func (r *geoRun) failOver(random *rand.Rand, kill bool) {
	mark, old, successor := r.awaitReplicated(), r.primary, r.anyCopy(random)
	healSuccessor := r.cut(random, old, successor)
	r.passive.awaitWrites(geoRounds, old)
	healThird := r.cut(random, old, slices.DeleteFunc(r.others(old), func(other *geoRegion) bool { return other == successor })...)
	r.passive.awaitWrites(geoRounds, old)
	if kill {
		old.Kill(r.t)
	}
	var outcome struct {
		Forced  bool
		Message string
	}
	harness.Check(r.t, "reading the promotion", json.Unmarshal([]byte(r.promotion(successor, "--force").Run(r.t)), &outcome))
	if !outcome.Forced || !strings.Contains(outcome.Message, "missing") {
		r.t.Errorf("a forced promotion says %+v", outcome)
	}
	r.follow(successor)
	r.passive.awaitWrites(geoRounds, successor)
	healSuccessor()
	healThird()
	if kill {
		r.restart(old)
	}
	r.awaitReplicated()
	r.passive.expose(old.Name, mark)
}
