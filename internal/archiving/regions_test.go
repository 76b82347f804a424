package archiving

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/state"
)

func TestAStoreInAForbiddenRegionLearnsOnlyOfDeletions(t *testing.T) {
	topic := func(name string, start int64, configs map[string]string) state.Topic {
		return state.Topic{Name: name, ID: uuid.UUID{name[0]}, Configs: configs, StartOffsets: []int64{start}, KeptFrom: []int64{start}}
	}
	previous := state.State{Contents: state.Contents{
		Topics: []state.Topic{topic("kept", 0, nil), topic("deleted", 0, nil)}, Groups: []state.Group{{ID: "old"}}, Schemas: "old",
	}}
	secret, groups := map[string]string{"secret": "1"}, []state.Group{{ID: "secret"}}
	var now gathering
	now.Contents = state.Contents{
		Policies: secret, Topics: []state.Topic{topic("kept", 7, secret), topic("secret", 0, nil)},
		Groups: groups, ShareGroups: groups, GroupConfigs: []state.GroupConfigs{{ID: "secret"}}, Schemas: "secret",
	}
	next := now.limitedTo(previous).after(previous)
	text, err := json.Marshal(next)
	if err != nil || strings.Contains(string(text), "secret") || len(next.Groups) != 1 || next.Schemas != "old" ||
		len(next.Topics) != 1 || next.Topics[0].KeptFrom[0] != 7 || len(next.Deleted) != 1 || next.Deleted[0].Name != "deleted" {
		t.Errorf("it would be sent %s (%v)", text, err)
	}
}
