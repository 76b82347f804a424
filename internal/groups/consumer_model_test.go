package groups

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// A modelConsumer is a client of either protocol that may be slow to revoke, and may miss answers.
type modelConsumer struct {
	Identity
	classic, eager bool
	topics         []string
	epoch          int32
	owned, told    []cluster.PartitionID
}

// step sends one round of requests. With a slow step it keeps what it was told to give up.
func (c *modelConsumer) step(w *world, slow, deaf bool) {
	if !slow {
		c.owned = slices.DeleteFunc(c.owned, func(id cluster.PartitionID) bool { return !slices.Contains(c.told, id) })
	}
	epoch, told, err := c.ask(w)
	switch {
	case errors.Is(err, ErrUnknownMember), errors.Is(err, ErrFencedMemberEpoch), errors.Is(err, ErrIllegalGeneration):
		c.epoch, c.owned, c.told = 0, nil, nil
	case errors.Is(err, ErrRebalancing):
		c.epoch = epoch
	case err != nil:
		w.Fatal(err)
	case !deaf:
		c.epoch, c.told = epoch, told
		for _, id := range told {
			if !slices.Contains(c.owned, id) {
				c.owned = append(c.owned, id)
			}
		}
	}
}

func (c *modelConsumer) ask(w *world) (int32, []cluster.PartitionID, error) {
	if !c.classic {
		standing, err := w.ConsumerHeartbeat(w.Context(), testNamespace, "g", ConsumerHeartbeat{
			Identity: c.Identity, Epoch: c.epoch, RebalanceTimeout: new(time.Hour), Topics: c.topics, Owned: append(parts(""), c.owned...),
		})
		return standing.Epoch, standing.Assignment, err
	}
	if c.eager {
		c.owned = nil
	}
	req := classicJoinOf(c.Identity, c.topics, c.owned)
	req.SessionTimeout, req.RebalanceTimeout = maxSessionTimeout, time.Hour
	joined, err := w.Join(w.Context(), testNamespace, "g", req)
	if err != nil {
		return c.epoch, nil, err
	}
	c.MemberID = joined.MemberID
	synced, err := w.Sync(w.Context(), testNamespace, "g", SyncRequest{Identity: c.Identity, Generation: joined.Generation})
	if err != nil {
		return joined.Generation, nil, err
	}
	told, err := parseAssignment(synced.Assignment, w.shards[w.logID()].findTopic)
	return joined.Generation, told, err
}

// Consumers of both protocols come, go, resubscribe, lag and miss answers, while topics grow, the log
// is compacted and the coordinator changes. No two ever own one partition, a replay gives what was
// live, and once things are calm every subscribed partition has an owner.
func TestRandomConsumers(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		inWorld(t, func(w *world) {
			sizes := map[string]int32{"a": 3, "b": 1, "c": 0}
			someTopics := func() []string {
				return slices.DeleteFunc([]string{"a", "b", "c"}, func(string) bool { return random.IntN(3) == 0 })
			}
			consumers := []*modelConsumer{{Identity: Identity{MemberID: "anchor"}, topics: []string{"a"}}} // It keeps the group's type.
			consumers[0].step(w, false, false)
			for turn := range 200 {
				i := random.IntN(len(consumers))
				switch c := consumers[i]; random.IntN(14) {
				case 0:
					c = &modelConsumer{classic: random.IntN(3) == 0, eager: random.IntN(2) == 0, topics: someTopics()}
					if !c.classic {
						c.Identity = Identity{fmt.Sprint(turn), []string{"", fmt.Sprint("i", turn)}[random.IntN(2)]}
					}
					c.step(w, false, false)
					consumers = append(consumers, c)
				case 1:
					if i > 0 {
						_, err := w.Leave(w.Context(), testNamespace, "g", []Identity{c.Identity})
						wantError(w.T, err, nil)
						consumers = slices.Delete(consumers, i, i+1)
					}
				case 2:
					if c.InstanceID != "" {
						wantError(w.T, w.tryBeat(ConsumerHeartbeat{Identity: c.Identity, Epoch: awayEpoch}), nil)
						*c = modelConsumer{Identity: Identity{fmt.Sprint(turn), c.InstanceID}, topics: c.topics}
						c.step(w, false, false)
					}
				case 3:
					c.topics = someTopics()
				case 4:
					sizes[string(rune('a'+random.IntN(3)))]++
					for name, size := range sizes {
						w.setTopic(name, size)
					}
				case 5:
					live := w.savedState()
					w.failOver()
					wantEqual(w.T, w.savedState(), live)
				default:
					c.step(w, random.IntN(3) == 0, random.IntN(5) == 0)
				}
				synctest.Wait()
				ownedOnce(w, consumers)
			}
			for range 5 {
				for _, c := range consumers {
					c.step(w, false, false)
					ownedOnce(w, consumers)
				}
			}
			wantEqual(w.T, w.summary(), "consumer Stable")
			subscribed := map[cluster.PartitionID]bool{}
			for _, c := range consumers {
				for _, name := range c.topics {
					topic, _ := w.shards[w.logID()].findTopic(name)
					for index := range topic.partitions {
						subscribed[cluster.PartitionID{Topic: topic.id, Index: index}] = true
					}
				}
			}
			wantEqual(w.T, ownedOnce(w, consumers), subscribed)
		})
	})
}

func ownedOnce(w *world, consumers []*modelConsumer) map[cluster.PartitionID]bool {
	owned := map[cluster.PartitionID]bool{}
	for _, c := range consumers {
		for _, id := range c.owned {
			if owned[id] {
				w.Fatalf("two consumers own %s", show([]cluster.PartitionID{id}))
			}
			owned[id] = true
		}
	}
	return owned
}

// consumerFacts is what a replay must reproduce of a live consumer group, and what follows from it.
func consumerFacts(g *consumerGroup) []any {
	return []any{
		g.header, maps.Clone(g.members), maps.Clone(g.instances), maps.Clone(g.held), g.classics, g.memberBytes,
		maps.Clone(g.names), maps.Clone(g.matchers), maps.Clone(g.votes), maps.Clone(g.offers), len(g.deadlines),
	}
}
