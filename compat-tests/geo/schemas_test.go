package geo

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/terrace/terrace/compat-tests/harness"
)

func registry(t *testing.T, r harness.Region, namespace string) *sr.Client {
	t.Helper()
	patient := *r.Certs.HTTPClient(t, "")
	patient.Timeout = harness.Patience
	client, err := sr.NewClient(sr.URLs(r.Nodes[0].URL()+"/registry/"+namespace), sr.HTTPClient(&patient))
	harness.Check(t, "making a registry client", err)
	return client
}

// schemaWith returns a schema that is compatible with every other that it returns.
func schemaWith(field string) sr.Schema {
	return sr.Schema{Schema: `{"type":"record","name":"Order","fields":[{"name":"` + field + `","type":"int","default":0}]}`}
}

// schemaIDs has the field of each schema, by the ID that a registry gave it.
type schemaIDs map[int]string

func (ids schemaIDs) register(t *testing.T, r harness.Region, namespace, subject, field string) {
	t.Helper()
	made, err := registry(t, r, namespace).CreateSchema(t.Context(), subject, schemaWith(field))
	harness.Check(t, "registering a schema in "+r.Name, err)
	if other, taken := ids[made.ID]; taken && other != field {
		t.Fatalf("%s gave ID %d to the schema with %s, and it means the one with %s", r.Name, made.ID, field, other)
	}
	ids[made.ID] = field
}

// await waits until each ID is known in the clusters. One that means something else there fails at once.
func (ids schemaIDs) await(t *testing.T, namespace string, regions ...harness.Region) {
	t.Helper()
	for _, r := range regions {
		client := registry(t, r, namespace)
		for id, field := range ids {
			harness.Eventually(t, fmt.Sprintf("schema %d in %s", id, r.Name), func(ctx context.Context) error {
				got, err := client.SchemaByID(ctx, id)
				if err == nil && got.Schema != schemaWith(field).Schema {
					t.Fatalf("ID %d is %s in %s, and was given to the schema with %s", id, got.Schema, r.Name, field)
				}
				return err
			})
		}
	}
}

func (w *world) schemasFollowThePrimary(t *testing.T) {
	const namespace = "acme/passive-schemas"
	w.a.Admin(t, "namespace", "create", namespace, "geo.clusters=a,b,c")
	ids := schemaIDs{}
	ids.register(t, w.a, namespace, "orders-value", "first")
	ids.await(t, namespace, w.b, w.c)
	if _, err := registry(t, w.b, namespace).CreateSchema(t.Context(), "orders-value", schemaWith("local")); !strings.Contains(fmt.Sprint(err), "cluster a") {
		t.Errorf("registering in a copy: got %v, want a refusal that names the primary", err)
	}

	ids.register(t, w.a, namespace, "orders-value", "just_before_the_switch")
	w.b.Admin(t, "geo", "promote", namespace)
	ids.register(t, w.b, namespace, "orders-value", "after_the_switch")
	ids.await(t, namespace, w.all()...)

	// Records that are set aside may carry an ID that the new primary never heard of, so it must not give that one out.
	heal := w.isolate(t, w.b)
	kept := maps.Clone(ids)
	ids.register(t, w.b, namespace, "orders-value", "never_replicated")
	w.c.Admin(t, "geo", "promote", namespace, "--force")
	ids.register(t, w.c, namespace, "orders-value", "after_the_failover")
	kept.register(t, w.c, namespace, "orders-value", "after_the_failover")
	heal()
	kept.await(t, namespace, w.all()...)
}

func (w *world) schemasMerge(t *testing.T) {
	const namespace = "acme/active-schemas"
	w.a.Admin(t, "namespace", "create", namespace, "geo.clusters=a,b,c", "geo.mode=active-active")
	ids := schemaIDs{}
	for _, r := range w.all() {
		r.AwaitGeoStatus(t, namespace, "the clusters to meet", harness.GeoStatus.Settled)
	}
	healA, healB := w.isolate(t, w.a), w.isolate(t, w.b)
	for _, r := range w.all() {
		ids.register(t, r, namespace, "orders-value", "only_in_"+r.Name)
		ids.register(t, r, namespace, "refunds-value", "in_all")
	}
	healA()
	healB()
	ids.await(t, namespace, w.all()...)
}
