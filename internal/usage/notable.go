package usage

import (
	"cmp"
	"slices"
)

// seriesPerRanking bounds the metrics: only the namespaces, and the tenants, that are among this
// many in one of the rankings have series.
const seriesPerRanking = 100

// rankings are the reasons for which someone on call would look at a namespace.
var rankings = []func(Usage) float64{
	fullness,
	func(u Usage) float64 { return float64(u.HotBytes) },
	func(u Usage) float64 { return float64(u.BacklogBytes) },
	func(u Usage) float64 {
		return float64(slices.Index([]State{StateOK, StatePaused, StateSlowed, StateHeld, StateRejected}, u.State))
	},
}

// fullness is the largest share that is used of any quota.
func fullness(u Usage) (most float64) {
	for _, quota := range u.Quotas {
		if quota.Limit != NoLimit {
			most = max(most, float64(quota.Used)/float64(max(quota.Limit, 1)))
		}
	}
	return most
}

// notable says which have series. Ties go by name, so that series do not come and go between scrapes.
func notable(all []Usage) []bool {
	chosen, order, scores := make([]bool, len(all)), make([]int, len(all)), make([]float64, len(all))
	for _, score := range rankings {
		for i := range all {
			order[i], scores[i] = i, score(all[i])
		}
		slices.SortFunc(order, func(a, b int) int {
			return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(all[a].Name, all[b].Name))
		})
		for _, i := range order[:min(len(order), seriesPerRanking)] {
			chosen[i] = true
		}
	}
	return chosen
}
