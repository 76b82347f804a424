package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	distinctOrders = 1024
	valueBytes     = "bytes a value"
	ofUnchecked    = "payload, x off"
)

var validationModes = []string{"off", "id", "payload"}

func recordsUnder(mode string) string { return mode + ", records/s" }
func cpuUnder(mode string) string     { return mode + ", CPU µs a record" }

// validation is a workload that streams orders to a topic under each value of schemas.validate.
func validation(name string, f format) workload {
	w := workload{name: name, partitions: usualPartitions, own: f.measure, rows: []row{{valueBytes, nil}}}
	for _, mode := range validationModes {
		w.rows = append(w.rows, row{recordsUnder(mode), nil})
	}
	w.rows = append(w.rows, row{ofUnchecked, nil})
	for _, mode := range validationModes {
		w.rows = append(w.rows, row{cpuUnder(mode), nil})
	}
	return w
}

// measure gives each mode half a round's time.
func (f format) measure(b *bench, t harness.T, w workload) figures {
	registry, err := sr.NewClient(sr.URLs(b.clusters[terrace].(*harness.Cluster).Nodes[0].URL() + "/registry/" + namespace))
	harness.Check(t, "making a registry client", err)
	all, length := figures{}, b.round/2
	for _, mode := range validationModes {
		w.configs = map[string]*string{"schemas.validate": &mode}
		w.steady = func(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
			registered, err := registry.CreateSchema(ctx, target.Topic+"-value", f.schema)
			if err != nil {
				return nil, fmt.Errorf("registering the schema: %w", err)
			}
			values := make([][]byte, distinctOrders)
			for i := range values {
				values[i] = f.encode(framed(registered.ID), randomOrder())
			}
			all[valueBytes] = float64(len(values[0]))
			if err := expectRefusal(t, target, mode, values[0]); err != nil {
				return nil, err
			}
			rate, err := load.Stream(ctx, target, timing, func(i int) []byte { return values[i%len(values)] })
			return figures{records: rate}, err
		}
		measured := b.steady(t, w, terrace, length)
		all[recordsUnder(mode)] = measured[records]
		all[cpuUnder(mode)] = measured[cpuSeconds] * 1e6 / (measured[records] * length.Seconds())
	}
	all[ofUnchecked] = all[recordsUnder("payload")] / all[recordsUnder("off")]
	return all
}

// framed returns the start of a value in Confluent's wire format.
func framed(schemaID int) []byte { return binary.BigEndian.AppendUint32([]byte{0}, uint32(schemaID)) }

// expectRefusal makes sure that the check which is to be measured is on.
func expectRefusal(t harness.T, target load.Target, mode string, good []byte) error {
	var bad []byte
	switch mode {
	case "id":
		bad = framed(1 << 30)
	case "payload":
		bad = good[:len(good)-3]
	default:
		return nil
	}
	err := harness.Client(t, target.Seeds, load.ClientID).ProduceSync(t.Context(), &kgo.Record{Topic: target.Topic, Value: bad}).FirstErr()
	if !errors.Is(err, kerr.InvalidRecord) {
		return errors.Join(fmt.Errorf("schemas.validate=%s did not refuse a bad record", mode), err)
	}
	return nil
}
