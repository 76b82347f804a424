package quota

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	// recheckInterval is how soon a request that waits gains from a greater share or limit.
	recheckInterval = 500 * time.Millisecond
	// fetchSpan is how much of a share one reply takes, so that consumers get a steady flow.
	fetchSpan = 250 * time.Millisecond
)

// A Class is a kind of request. All count against quota.requests.
type Class uint8

// The classes.
const (
	Other Class = iota
	Produce
	Fetch
)

var classRates = [...][]rate{
	Other: {requests}, Produce: {requests, produceBytes, produceRecords}, Fetch: {requests, fetchBytes, fetchRecords},
}

// A Caller is who sends a connection's requests.
type Caller struct {
	Namespace            *tenancy.Namespace
	User, ClientID, Host string
	Login                *access.Identity // For the audit log. Nil without one.
}

// A Client is one connection, which stays in one namespace. A request first awaits its turn, which
// comes when all that the holder used before it is paid for, and most of its own cost if that is
// large. So more connections, or new ones, only make the queue longer. A nil Client limits nothing.
type Client struct {
	service     *Service
	own, tenant *account
	caller      Caller
	rules       *ruleSet
	shared      []*account // Of client quotas.
	lanes       [rates]lane
	seats       map[seat]uint64 // To the identity under which each was taken.
	// recordBytes is the mean size of a record in the last reply that had any.
	recordBytes float64
}

// A lane is a connection's dealings with all the limits on one rate.
type lane struct {
	stops  []stop
	queued bool    // The stops have places, which a refused request leaves to the next.
	last   float64 // The cost of the last request, or -1.
	voided float64 // What the last request paid for in vain, which the next need not pay.
}

type stop struct {
	account *account
	place   place
}

// Connect counts a connection, or refuses it at quota.connections.
func (s *Service) Connect(caller Caller) (*Client, error) {
	if s == nil {
		return nil, nil
	}
	others := s.options.Usage.Others()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit(caller, connections, others); err != nil {
		return nil, err
	}
	return s.enter(caller), nil
}

// Enter is Connect for work that the broker does for a namespace, which its connections must not keep out.
func (s *Service) Enter(caller Caller) *Client {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.enter(caller)
}

func (s *Service) enter(caller Caller) *Client {
	c := &Client{service: s}
	c.own, c.tenant = s.add(caller.Namespace, connections, 1)
	if c.own.processors == nil {
		c.own.processors = newProcessors()
	}
	for r := range c.lanes {
		c.lanes[r].last = -1
	}
	c.assign(caller)
	return c
}

// Close gives back what the connection holds.
func (c *Client) Close() {
	if c == nil {
		return
	}
	for r := range rates {
		c.lanes[r].leave(r, 0)
	}
	s := c.service
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(c.shared)
	c.vacateSeats()
	s.add(c.caller.Namespace, connections, -1)
}

// Identify is called before each request, since policies, client quotas and the client ID may change.
func (c *Client) Identify(caller Caller) {
	if c == nil || caller == c.caller && c.service.rules.of(caller.Namespace.ID) == c.rules {
		return
	}
	c.service.mu.Lock()
	defer c.service.mu.Unlock()
	c.assign(caller)
}

// assign finds the limits that apply. The caller holds the service's mu.
func (c *Client) assign(caller Caller) {
	s, namespace := c.service, caller.Namespace
	c.caller, c.rules = caller, s.rules.of(namespace.ID)
	defer s.release(c.shared)
	c.shared = nil
	s.obtainBoth(namespace)
	for r := range rates {
		accounts := []*account{c.own, c.tenant}
		if clients, found := c.rules.sharers(caller.User, caller.ClientID, r); found {
			a := s.obtain(holder{Namespace: namespace.ID, Clients: clients.hash()}, namespace, clients)
			a.clientsOf++
			accounts, c.shared = append(accounts, a), append(c.shared, a)
		}
		accounts = slices.DeleteFunc(accounts, func(a *account) bool { return a.buckets[r].limit.Load() == 0 })
		l := &c.lanes[r]
		if !slices.EqualFunc(l.stops, accounts, func(s stop, a *account) bool { return s.account == a }) {
			l.leave(r, 0)
			l.stops = nil
			for _, a := range accounts {
				l.stops = append(l.stops, stop{account: a})
			}
		}
	}
}

// release lets go of client quotas' accounts. Their debts outlast a connection, unless clients make
// up so many names that they would fill the memory. The caller holds mu.
func (s *Service) release(accounts []*account) {
	for _, a := range accounts {
		if a.clientsOf--; a.clientsOf == 0 && len(s.accounts) > maxDemands {
			delete(s.accounts, a.holder)
		}
	}
}

// Limited reports whether any rate limits a class of requests.
func (c *Client) Limited(class Class) bool {
	return c != nil && slices.ContainsFunc(classRates[class], func(r rate) bool { return len(c.lanes[r].stops) > 0 })
}

// Await reports whether a request's turn has come by the deadline, unless that is zero. If it has
// not, the connection keeps its place for its next request, until Withdraw. The size is the frame's.
func (c *Client) Await(ctx context.Context, class Class, frameBytes int, deadline time.Time) (bool, error) {
	if c == nil {
		return true, nil
	}
	if c.Limited(class) {
		c.join(class, frameBytes)
		if class == Produce {
			c.price(produceBytes, frameBytes)
		}
		if served, err := c.awaitTurn(ctx, class, deadline); !served {
			return false, err
		}
	}
	c.charge(requests, 1)
	if class == Produce {
		c.charge(produceBytes, frameBytes)
	}
	return true, nil
}

// AwaitCost follows Await, once it is known how many records a Produce request has, or how many
// records and bytes a Fetch reply. Its results are those of Await.
func (c *Client) AwaitCost(ctx context.Context, class Class, bytes, records int, deadline time.Time) (bool, error) {
	if class == Produce {
		c.price(produceRecords, records)
	} else {
		c.price(fetchBytes, bytes)
		c.price(fetchRecords, records)
	}
	return c.awaitTurn(ctx, class, deadline)
}

func (c *Client) price(r rate, cost int) {
	l := &c.lanes[r]
	for i := range l.stops {
		l.stops[i].place = l.stops[i].account.buckets[r].price(l.stops[i].place, l.net(cost), time.Now())
	}
}

func (l *lane) net(cost int) float64 { return max(float64(cost)-l.voided, 0) }

func (c *Client) awaitTurn(ctx context.Context, class Class, deadline time.Time) (bool, error) {
	for {
		wait, at, r := c.longest(class, true)
		if wait <= 0 {
			return true, nil
		}
		if !deadline.IsZero() {
			if wait = min(wait, time.Until(deadline)); wait <= 0 {
				return false, nil
			}
		}
		wait = min(wait, recheckInterval)
		c.service.metrics.heldSeconds.WithLabelValues(at.quotaName(r)).Add(wait.Seconds())
		if err := Sleep(ctx, wait); err != nil {
			return false, err
		}
	}
}

func (c *Client) join(class Class, frameBytes int) {
	now := time.Now()
	for _, r := range classRates[class] {
		l := &c.lanes[r]
		if l.queued {
			continue
		}
		cost, guessed := l.last, true
		switch r {
		case requests:
			cost, guessed = 1, false
		case produceBytes:
			cost, guessed = l.net(frameBytes), false
		}
		for i := range l.stops {
			l.stops[i].place = l.stops[i].account.buckets[r].join(cost, guessed, now)
		}
		l.queued = true
	}
}

// longest finds the limit that holds a class up most: until the request's turn, or until all is paid.
func (c *Client) longest(class Class, ownTurn bool) (longest time.Duration, at *account, by rate) {
	now := time.Now()
	for _, r := range classRates[class] {
		l := &c.lanes[r]
		for _, stop := range l.stops {
			ticket := math.Inf(1)
			if l.queued {
				ticket = stop.place.ticket
			} else if ownTurn {
				continue
			}
			if wait := stop.account.buckets[r].until(ticket, now); wait > longest {
				longest, at, by = wait, stop.account, r
			}
		}
	}
	return longest, at, by
}

func (c *Client) charge(r rate, cost int) {
	l := &c.lanes[r]
	c.own.used[r].Add(int64(cost))
	l.leave(r, l.net(cost))
	l.last, l.voided = float64(cost), max(l.voided-float64(cost), 0)
}

func (l *lane) leave(r rate, cost float64) {
	for i := range l.stops {
		l.stops[i].account.buckets[r].settle(l.stops[i].place, cost, time.Now())
		l.stops[i].place = place{}
	}
	l.queued = false
}

// Withdraw gives up the place of a request whose turn did not come, and that is served all the same.
func (c *Client) Withdraw() {
	c.own.used[requests].Add(1)
	c.lanes[requests].leave(requests, 0)
}

// Refusal names the quota at which a request's turn did not come.
func (c *Client) Refusal(class Class) error {
	wait, at, r := c.longest(class, true)
	if at == nil {
		return c.service.refuse(c.caller, rateNames[requests], "namespace %s was at a rate quota: try again", c.caller.Namespace)
	}
	c.service.mu.Lock()
	name := at.String()
	c.service.mu.Unlock()
	return c.service.refuse(c.caller, at.quotaName(r), "%s is at its %s of %s, and this request's turn is %s away: send less, or in smaller requests",
		name, at.quotaName(r), at.describeLimit(r), wait.Round(time.Millisecond))
}

// Produced ends a Produce request that had its turn.
func (c *Client) Produced(records int) {
	if c != nil {
		c.charge(produceRecords, records)
	}
}

// Void lets the next Produce request have what the last one paid for batches that must be sent again.
func (c *Client) Void(bytes, records int) {
	c.lanes[produceBytes].voided += float64(bytes)
	c.lanes[produceRecords].voided += float64(records)
}

// Fetched ends a Fetch request that had its turn.
func (c *Client) Fetched(bytes, records int) {
	if c == nil {
		return
	}
	c.charge(fetchBytes, bytes)
	if c.charge(fetchRecords, records); records > 0 {
		c.recordBytes = float64(bytes) / float64(records)
	}
}

// FetchRoom lowers the bytes that a reply may hold to what the rates allow at one time.
func (c *Client) FetchRoom(bytes int) int {
	if c == nil {
		return bytes
	}
	room := float64(bytes)
	for _, stop := range c.lanes[fetchBytes].stops {
		room = min(room, stop.account.buckets[fetchBytes].room(fetchSpan))
	}
	for _, stop := range c.lanes[fetchRecords].stops {
		room = min(room, stop.account.buckets[fetchRecords].room(fetchSpan)*c.recordBytes)
	}
	return int(room)
}

// Throttle returns how long the client should wait before its next request of a class.
func (c *Client) Throttle(class Class) time.Duration {
	if !c.Limited(class) {
		return 0
	}
	wait, at, r := c.longest(class, false)
	if wait < time.Millisecond {
		return 0
	}
	c.service.metrics.throttled.WithLabelValues(at.quotaName(r)).Inc()
	return wait
}
