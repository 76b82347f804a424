package differential

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// A pair is the two servers, and what is known of their replies so far.
type pair struct {
	kafka, terrace *server
	ids            idMap
	startMs        int64
	topicIDs       map[string][16]byte // Kafka's.
	sharing        bool                // Kafka has its share coordinator.

	compared map[kmsg.Key]map[int16]int // How often each version was sent.
	needed   map[string]bool            // Allowances.
	reported map[string]bool            // Kinds of difference, so that each fails once.
}

// A script is one run of a scenario.
type script struct {
	*pair
	t      *testing.T
	prefix string
	// version chooses the version of each request.
	version func(kmsg.Key) int16
	// expected are the scripted allowances that hold for the moment.
	expected []string
}

// name returns a name for a topic, group or transaction that no other run has.
func (s *script) name(suffix string) string { return s.prefix + "-" + suffix }

// newest returns the script with every API at its highest version.
func (s *script) newest() *script {
	c := *s
	c.version = func(key kmsg.Key) int16 { return s.terrace.versions[key].max }
	return &c
}

// at returns the script with one API at a given version.
func (s *script) at(key kmsg.Key, version int16) *script {
	c := *s
	c.version = func(k kmsg.Key) int16 {
		if k == key {
			return version
		}
		return s.version(k)
	}
	return &c
}

// allowing returns the script for requests that provoke known differences.
func (s *script) allowing(names ...string) *script {
	c := *s
	c.expected = slices.Concat(s.expected, names)
	return &c
}

// send sends a request to both servers, compares their replies, and returns Kafka's.
func (s *script) send(key kmsg.Key, parts ...fields) reply {
	s.t.Helper()
	r := s.start(key, parts...)()
	switch key {
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
		kmsg.AlterUserSCRAMCredentials, kmsg.AlterClientQuotas:
		if r.Response != nil && anySucceeded(r) {
			s.awaitMetadata()
		}
	case kmsg.EndTxn:
		s.awaitMarkers(fields{}.with(parts...)["TransactionalID"])
	default:
	}
	return r
}

// each sends a request once with each of the variations.
func (s *script) each(key kmsg.Key, base fields, variations ...fields) {
	s.t.Helper()
	for _, variation := range variations {
		s.send(key, base, variation)
	}
}

// must is send for a request that the rest of the scenario builds on.
func (s *script) must(key kmsg.Key, parts ...fields) reply {
	s.t.Helper()
	r := s.send(key, parts...)
	if r.Response == nil || r.code() != 0 {
		s.t.Fatalf("%s v%d %v: Kafka answers %v", key.Name(), s.version(key), parts, kerr.ErrorForCode(r.code()))
	}
	return r
}

// start is send for a request that will wait for later ones. It returns a function that finishes it.
func (s *script) start(key kmsg.Key, parts ...fields) func() reply {
	s.t.Helper()
	f := fields{}.with(parts...)
	toKafka, toTerrace := s.requests(key, f)
	fromKafka, fromTerrace := s.kafka.start(s.t, toKafka), s.terrace.start(s.t, toTerrace)
	return func() reply {
		s.t.Helper()
		return s.compare(toTerrace, f, fromKafka(), fromTerrace())
	}
}

// compare judges the replies to a request, and returns Kafka's.
func (s *script) compare(req kmsg.Request, f fields, kafka, terrace kmsg.Response) reply {
	s.t.Helper()
	if kafka != nil && kafka.GetVersion() != req.GetVersion() {
		kafka = s.convert(kafka, req.ResponseKind())
	}
	c := comparison{ids: s.ids, startMs: s.startMs}
	c.replies(kmsg.NameForKey(req.Key()), kafka, terrace)
	s.judge(req, f, c.differences)
	return reply{kafka}
}

// convert writes a reply of Kafka's in a version that it has dropped.
func (s *script) convert(newer, older kmsg.Response) kmsg.Response {
	s.t.Helper()
	visit(reflect.ValueOf(newer), func(holder reflect.Value, name string, field reflect.Value) {
		if name == "IsDefault" {
			field.SetBool(holder.FieldByName("Source").Interface() == kmsg.ConfigSourceDefaultConfig)
		}
	})
	newer.SetVersion(older.GetVersion())
	harness.Check(s.t, "converting a reply", older.ReadFrom(newer.AppendTo(nil)))
	return older
}

// requests builds the request for each server. A version that Kafka has dropped goes to it as its oldest.
func (s *script) requests(key kmsg.Key, f fields) (toKafka, toTerrace kmsg.Request) {
	s.t.Helper()
	toKafka = buildRequest(key, f)
	toKafka.SetVersion(s.version(key))
	visit(reflect.ValueOf(toKafka), func(holder reflect.Value, name string, field reflect.Value) {
		if topic := holder.FieldByName("Topic"); name == "TopicID" && field.IsZero() && topic.Kind() == reflect.String {
			field.Set(reflect.ValueOf(s.topicID(topic.String())))
		}
	})
	toTerrace, err := s.ids.translate(toKafka)
	harness.Check(s.t, "translating "+key.Name(), err)
	if oldest := s.kafka.versions[key].min; toKafka.GetVersion() < oldest {
		older := key.Request() // Without the fields that the version lacks.
		older.SetVersion(toKafka.GetVersion())
		harness.Check(s.t, "converting "+key.Name(), older.ReadFrom(toKafka.AppendTo(nil)))
		older.SetVersion(oldest)
		toKafka = older
	}
	return toKafka, toTerrace
}

// topicID makes one up for a topic that was never created.
func (s *script) topicID(topic string) [16]byte {
	if known, ok := s.topicIDs[topic]; ok {
		return known
	}
	digest := sha256.Sum256([]byte(topic))
	return [16]byte(digest[:])
}

func (s *script) judge(req kmsg.Request, f fields, differences []string) {
	s.t.Helper()
	key := kmsg.Key(req.Key())
	if s.compared[key] == nil {
		s.compared[key] = map[int16]int{}
	}
	s.compared[key][req.GetVersion()]++

	var news []string
	for _, difference := range differences {
		if name, allowed := allow(difference, s.expected); allowed {
			s.needed[name] = true
		} else if kind := kindOf(difference); !s.reported[kind] {
			s.reported[kind] = true
			news = append(news, difference)
		} else {
			s.t.Fail()
		}
	}
	if len(news) > 0 {
		text, _ := json.Marshal(f) // Only for the message.
		s.t.Errorf("%s v%d %.500s\n%s", key.Name(), req.GetVersion(), text, strings.Join(news, "\n"))
	}
}

func anySucceeded(r reply) (succeeded bool) {
	visit(reflect.ValueOf(r.Response), func(_ reflect.Value, name string, field reflect.Value) {
		succeeded = succeeded || name == "ErrorCode" && field.IsZero()
	})
	return succeeded
}

// await asks each server until its reply is the one that is wanted. Nothing is compared.
func (s *script) await(key kmsg.Key, f fields, wanted func(reply) bool) {
	s.t.Helper()
	toKafka, toTerrace := s.newest().requests(key, f)
	s.poll(s.kafka, toKafka, wanted)
	s.poll(s.terrace, toTerrace, wanted)
}

func (s *script) poll(server *server, req kmsg.Request, wanted func(reply) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		r := reply{server.call(s.t, req)}
		if wanted(r) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%s still answers %+v with %+v", server.addr, req, r.Response)
		}
	}
}

// barriers numbers the changes that awaitMetadata makes.
var barriers atomic.Int64

// awaitMetadata returns once Kafka's broker has applied all that its controller has done. The broker shows a change a
// moment before it has acted on it, but finishes with one before it shows the next.
func (s *script) awaitMetadata() {
	s.t.Helper()
	for range 2 {
		value := fmt.Sprint(barriers.Add(1))
		resource := fields{"ResourceType": kmsg.ConfigResourceTypeTopic, "ResourceName": barrierTopic}
		change, _ := s.newest().requests(kmsg.IncrementalAlterConfigs, resource.with(fields{"Name": "flush.ms", "Value": value}))
		describe, _ := s.newest().requests(kmsg.DescribeConfigs, resource.with(fields{"ConfigNames": "flush.ms"}))
		s.kafka.call(s.t, change)
		s.poll(s.kafka, describe, func(r reply) bool { return get[string](r, "Value") == value })
	}
}

// awaitMarkers returns once a transaction that is ending has ended.
func (s *script) awaitMarkers(transactionalID any) {
	s.t.Helper()
	s.await(kmsg.DescribeTransactions, fields{"TransactionalIDs": transactionalID}, func(r reply) bool {
		return !strings.HasPrefix(get[string](r, "State"), "Prepare")
	})
}

// topic creates a topic, with configs as names and values in turn.
func (s *script) topic(suffix string, partitions int, configs ...string) string {
	s.t.Helper()
	name := s.name(suffix)
	s.topicIDs[name] = get[[16]byte](s.newest().must(kmsg.CreateTopics, newTopic(name, partitions, configs...)), "TopicID")
	return name
}

func newTopic(name string, partitions int, configs ...string) fields {
	return fields{"Topic": name, "NumPartitions": partitions, "ReplicationFactor": -1, "Configs": configList(configs...)}
}

func configList(namesAndValues ...string) []fields {
	var list []fields
	for config := range slices.Chunk(namesAndValues, 2) {
		list = append(list, fields{"Name": config[0], "Value": config[1]})
	}
	return list
}
