package usage

import (
	"fmt"
	"testing"
)

func TestOnlyNotableNamespacesHaveSeries(t *testing.T) {
	all := make([]Usage, 1000)
	for i := range all {
		all[i] = Usage{
			Name: fmt.Sprintf("acme/n%04d", i), State: StatePaused, HotBytes: int64(1000 + i%500), BacklogBytes: int64(i % 300),
			Quotas: []Quota{{Used: int64(i % 70), Limit: 100}, {Used: 1 << 40, Limit: NoLimit}},
		}
	}
	for i := 900; i < 904; i++ {
		all[i].HotBytes, all[i].BacklogBytes, all[i].Quotas = 0, 0, nil
	}
	all[900].Quotas = []Quota{{Used: 8, Limit: 10}}
	all[901].BacklogBytes = 1 << 30
	all[902].State = StateHeld
	chosen, count := notable(all), 0
	for _, is := range chosen {
		if is {
			count++
		}
	}
	if count > 400 || !chosen[900] || !chosen[901] || !chosen[902] || chosen[903] {
		t.Errorf("%d are chosen; nearly full, behind, held and idle: %v", count, chosen[900:904])
	}
}
