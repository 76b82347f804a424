package chaos

import (
	"maps"
	"slices"
)

// The kinds of anomaly that replication adds.
const (
	Looped      Kind = "looped"
	WrongOrigin Kind = "wrong origin"
	Diverged    Kind = "copies differ"
)

// GeoWrite is one record, given once to one producer of one cluster.
type GeoWrite struct {
	Log               Log
	Cluster, Producer string
	Transaction       int  // Shared by the writes of one transaction, or NoTransaction.
	Fate              Fate // Outside a transaction, Committed means acknowledged.
	Offset            int64
	Key               string
	Tombstone         bool
	TimestampMs       int64
	// Exposed means that it may not have been replicated when its cluster was deposed by force.
	Exposed bool
}

// GeoEntry is a record as a read_committed consumer got it.
type GeoEntry struct {
	Delivery
	Origins []string // The values of its origin headers.
}

// GeoHistory is the writes to a replicated namespace, and what each cluster had once all was quiet.
type GeoHistory struct {
	ActiveActive bool       // With origin headers.
	Writes       []GeoWrite // By Record, in the order in which they began.
	// Logs and Asides are by cluster. An aside is what was set aside of a log.
	Logs, Asides map[string]map[Log][]GeoEntry
}

// CheckGeo returns every anomaly in a history.
func CheckGeo(h GeoHistory) Findings {
	c := geoChecker{h, Findings{}, map[Record]bool{}}
	clusters := slices.Sorted(maps.Keys(h.Logs))
	for _, cluster := range clusters {
		for log, entries := range h.Asides[cluster] {
			for record := range c.observe(cluster+", set aside,", log, entries) {
				c.aside[record] = true
			}
		}
	}
	written := map[Log][]Record{}
	for i, w := range h.Writes {
		written[w.Log] = append(written[w.Log], Record(i))
	}
	for _, cluster := range clusters {
		present := map[Record]int64{}
		for log, records := range written {
			offsets := c.observe(cluster, log, h.Logs[cluster][log])
			maps.Copy(present, offsets)
			c.checkPlaces(cluster, log, offsets)
			if log.Compacted {
				c.checkTable(cluster, clusters[0], log, records)
			} else {
				c.checkKept(cluster, records, offsets)
				c.checkAlike(cluster, clusters[0], log)
			}
		}
		c.checkTransactions(cluster, present)
	}
	return c.findings
}

type geoChecker struct {
	GeoHistory
	findings Findings
	aside    map[Record]bool // In any cluster.
}

// known leaves out what was never sent to the log.
func (c *geoChecker) known(log Log, entries []GeoEntry) []GeoEntry {
	return slices.DeleteFunc(slices.Clone(entries), func(e GeoEntry) bool {
		return e.Record < 0 || int(e.Record) >= len(c.Writes) || c.Writes[e.Record].Log != log
	})
}

// observe checks one read by itself, and returns the offset of each record in it.
func (c *geoChecker) observe(witness string, log Log, entries []GeoEntry) map[Record]int64 {
	known := c.known(log, entries)
	if len(known) < len(entries) {
		c.findings.add(NeverSent, "%s has %d records in %s that were not sent there", witness, len(entries)-len(known), log)
	}
	offsets, latest := map[Record]int64{}, map[string]Record{}
	for _, e := range known {
		w := c.Writes[e.Record]
		if first, seen := offsets[e.Record]; seen {
			kind := Duplicated
			if c.ActiveActive && (w.Cluster == witness && len(e.Origins) > 0 || len(e.Origins) > 1) {
				kind = Looped
			}
			c.findings.add(kind, "%s has %+v at offsets %d and %d", witness, w, first, e.Offset)
			continue
		}
		offsets[e.Record] = e.Offset
		if before, found := latest[w.Producer]; found && before > e.Record {
			c.findings.add(Reordered, "%s has %+v after the later %+v", witness, w, c.Writes[before])
		}
		latest[w.Producer] = e.Record
	}
	return offsets
}

// checkPlaces holds for whatever compaction has left.
func (c *geoChecker) checkPlaces(cluster string, log Log, offsets map[Record]int64) {
	latest := map[string]int64{} // By origin, the offset there.
	for _, e := range c.known(log, c.Logs[cluster][log]) {
		if offsets[e.Record] != e.Offset {
			continue // Reported as a duplicate.
		}
		w := c.Writes[e.Record]
		var origins []string
		if c.ActiveActive && w.Cluster != cluster {
			origins = []string{w.Cluster}
		}
		switch {
		case !slices.Equal(e.Origins, origins):
			c.findings.add(WrongOrigin, "%s has %+v with the origins %q", cluster, w, e.Origins)
		case w.Fate == Aborted:
			c.findings.add(AbortedRead, "%s has %+v at offset %d", cluster, w, e.Offset)
		case c.aside[e.Record]:
			c.findings.add(Duplicated, "%s has %+v at offset %d, and it was set aside too", cluster, w, e.Offset)
		case w.Offset == NoOffset:
		case origins == nil && e.Offset != w.Offset:
			c.findings.add(TwoValues, "%s has %+v at offset %d", cluster, w, e.Offset)
		case origins != nil && w.Offset < latest[w.Cluster]:
			c.findings.add(Reordered, "%s has %+v after what had offset %d there", cluster, w, latest[w.Cluster])
		default:
			latest[w.Cluster] = w.Offset
		}
	}
}

func (c *geoChecker) checkKept(cluster string, records []Record, offsets map[Record]int64) {
	for _, record := range records {
		w := c.Writes[record]
		if _, kept := offsets[record]; !kept && w.Fate == Committed && (!w.Exposed || !c.aside[record]) {
			c.findings.add(Lost, "%s lacks %+v (set aside: %t)", cluster, w, c.aside[record])
		}
	}
}

// checkAlike covers the writes that were never answered: every cluster has them, or none.
func (c *geoChecker) checkAlike(cluster, model string, log Log) {
	content := func(cluster string) map[Record]int64 {
		offsets := map[Record]int64{}
		for _, e := range c.Logs[cluster][log] {
			if offsets[e.Record] = e.Offset; c.ActiveActive {
				offsets[e.Record] = NoOffset
			}
		}
		return offsets
	}
	if ours, theirs := content(cluster), content(model); !maps.Equal(ours, theirs) {
		c.findings.add(Diverged, "%s has %d records in %s, which are not as the %d of %s", cluster, len(ours), log, len(theirs), model)
	}
}

// checkTransactions spares what a forced promotion may tear, since each partition is replicated by itself.
func (c *geoChecker) checkTransactions(cluster string, present map[Record]int64) {
	had := map[int]bool{}
	for i, w := range c.Writes {
		if w.Transaction == NoTransaction || w.Log.Compacted || w.Exposed {
			continue
		}
		_, has := present[Record(i)]
		if other, found := had[w.Transaction]; found && other != has {
			c.findings.add(Torn, "%s has a part of the transaction of %+v", cluster, w)
		}
		had[w.Transaction] = has
	}
}

// table returns the value of each key that has one, for a consumer that has read all of a log.
func (c *geoChecker) table(cluster string, log Log) map[string]Record {
	table := map[string]Record{}
	for _, e := range c.known(log, c.Logs[cluster][log]) {
		if w := c.Writes[e.Record]; w.Tombstone {
			delete(table, w.Key)
		} else {
			table[w.Key] = e.Record
		}
	}
	return table
}

// checkTable relies on one producer at a time in each cluster writing a key, with timestamps that never fall.
func (c *geoChecker) checkTable(cluster, model string, log Log, records []Record) {
	table := c.table(cluster, log)
	if !maps.Equal(table, c.table(model, log)) {
		c.findings.add(Diverged, "%s and %s have different tables in %s", cluster, model, log)
	}
	byKey := map[string][]Record{}
	for _, record := range records {
		if w := c.Writes[record]; w.Fate != Aborted {
			byKey[w.Key] = append(byKey[w.Key], record)
		}
	}
	for key, rivals := range byKey {
		mayWin := func(record Record) bool {
			return !slices.ContainsFunc(rivals, func(rival Record) bool { return c.beats(rival, record) })
		}
		record, has := table[key]
		switch {
		case has && !mayWin(record):
			c.findings.add(WrongValue, "%s ends with %+v", cluster, c.Writes[record])
		case !has && slices.ContainsFunc(rivals, c.certain) && !slices.ContainsFunc(rivals, func(r Record) bool { return c.Writes[r].Tombstone && mayWin(r) }):
			c.findings.add(LostKey, "%s has no value for %s in %s", cluster, key, log)
		}
	}
}

func (c *geoChecker) certain(record Record) bool {
	return c.Writes[record].Fate == Committed && !c.Writes[record].Exposed
}

// beats reports whether one write of a key must take the place of another. A tie between clusters may go either way.
func (c *geoChecker) beats(record, other Record) bool {
	w, o := c.Writes[record], c.Writes[other]
	switch {
	case !c.certain(record):
		return false
	case c.ActiveActive && w.Cluster != o.Cluster:
		return w.TimestampMs > o.TimestampMs
	case c.ActiveActive:
		return record > other
	}
	return o.Offset != NoOffset && w.Offset > o.Offset
}
