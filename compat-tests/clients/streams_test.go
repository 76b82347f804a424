package clients

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestStreams runs a join and a windowed sum under exactly_once_v2. The node that coordinates the application's
// transaction is killed while one is open. A second run then rebuilds its state from the changelogs.
func TestStreams(t *testing.T) {
	t.Parallel()
	classPath := compileJava(t, "java/streams", "kafka-streams")
	s := startServer(t, 3, "")
	for _, topic := range []string{"orders", "payments", "totals"} {
		s.createTopic(t, topic, 3)
	}
	start := func() *harness.Process {
		command := harness.Java(t, classPath, "OrderTotals", s.bootstrap(), s.clientID, harness.TempDir(t))
		app := harness.NewProcess(t, "streams", command, "")
		app.Start(t)
		return app
	}
	shop := &shop{client: s.client(t), opened: time.Now().Add(-10 * time.Minute), amounts: map[string]map[int]bool{}}
	totals := s.tail(t, "totals")

	app := start()
	shop.sell(t, 200)
	totals.await(t, shop.paid, app)
	if s.terrace != nil {
		s.terrace.Nodes[awaitTransaction(t, s, shop)-1].Kill(t)
	}
	shop.sell(t, 200)
	totals.await(t, shop.paid, app)

	app.Stop(t)
	if s.terrace != nil {
		s.terrace.Start(t)
	}
	app = start()
	shop.sell(t, 200)
	totals.await(t, shop.paid, app)
	app.Stop(t)

	shop.expectTotals(t, totals.records)
	s.expectInNamespace(t)
}

// awaitTransaction keeps the application busy until it has a transaction open, and returns its coordinator.
func awaitTransaction(t *testing.T, s server, shop *shop) (node int32) {
	admin := kadm.NewClient(s.client(t))
	harness.Eventually(t, "an open transaction", func(ctx context.Context) error {
		shop.sell(t, 20)
		open, err := admin.ListTransactions(ctx, nil, []string{"Ongoing"})
		if len(open) == 0 {
			return errors.Join(errors.New("none is listed"), err)
		}
		node = open.Sorted()[0].Coordinator
		return nil
	})
	return node
}

// shop writes orders and their payments. Each amount is different, so a step in a total names its order.
type shop struct {
	client       *kgo.Client
	opened       time.Time
	orders, paid int
	amounts      map[string]map[int]bool // By the key of their total.
}

// sell writes count orders. One in ten is not paid in time, and each lot pays some of the previous lot's, so the join
// needs its stored state. All lots add to the same few windows.
func (s *shop) sell(t *testing.T, count int) {
	const customers, minutes, lag = 7, 3, 15
	placed := func(order int) time.Time { return s.opened.Add(time.Duration(order%minutes) * time.Minute) }
	customer := func(order int) string { return "customer-" + strconv.Itoa(order%customers) }
	var records []*kgo.Record
	add := func(topic string, order int, value string, at time.Time) {
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(order)), Value: []byte(value), Timestamp: at})
	}
	for range count {
		s.orders++
		add("orders", s.orders, customer(s.orders), placed(s.orders))
		switch order := s.orders - lag; {
		case order < 1:
		case order%10 == 0:
			add("payments", order, strconv.Itoa(order), placed(order).Add(2*time.Minute))
		default:
			add("payments", order, strconv.Itoa(order), placed(order))
			key := fmt.Sprint(customer(order), " ", placed(order).Unix()/60)
			if s.amounts[key] == nil {
				s.amounts[key] = map[int]bool{}
			}
			s.amounts[key][order] = true
			s.paid++
		}
	}
	produce(t, s.client, records...)
}

// expectTotals checks that every total rose by each of its payments exactly once.
func (s *shop) expectTotals(t *testing.T, updates []*kgo.Record) {
	t.Helper()
	totals := map[string]int{}
	for _, update := range updates {
		key := string(update.Key)
		total, err := strconv.Atoi(string(update.Value))
		harness.Check(t, "reading a total", err)
		amount := total - totals[key]
		if !s.amounts[key][amount] {
			t.Fatalf("%s went from %d to %d at offset %d, and no such payment is left", key, totals[key], total, update.Offset)
		}
		delete(s.amounts[key], amount)
		totals[key] = total
	}
	for key, left := range s.amounts {
		if len(left) > 0 {
			t.Errorf("%s lacks the payments %v", key, left)
		}
	}
}
