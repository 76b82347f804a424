package archiving

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// liftRetention keeps a take-over from deleting the records that it has just restored.
func (s *Service) liftRetention(ctx context.Context, n *tenancy.Namespace, request Request, src *source) error {
	planned, err := s.planLifts(n, request, src)
	if err != nil {
		return err
	}
	for _, t := range src.topics {
		lifts := planned[t]
		if len(lifts) == 0 {
			continue
		}
		err := s.options.Cluster.UpdateTopicConfigs(ctx, t.ID, func(configs map[string]string) error {
			maps.Copy(configs, lifts)
			return nil
		})
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(lifts)) {
			src.warn("set %s=-1 on topic %s, so that retention deletes no restored record until you change that", name, t.Name)
		}
	}
	return nil
}

func (s *Service) planLifts(n *tenancy.Namespace, request Request, src *source) (map[*sourceTopic]map[string]string, error) {
	if request.ApplyRetention {
		return nil, nil
	}
	planned := map[*sourceTopic]map[string]string{}
	if current, found := s.options.Tenancy.Namespace(n.ID); found {
		n = current
	}
	for _, t := range src.topics {
		lifts, err := retentionLifts(n, t, time.Now())
		if err != nil {
			return nil, err
		}
		planned[t] = lifts
	}
	return planned, nil
}

// retentionLifts returns the configs that keep retention from deleting a topic's restored records
// at once. Where its settings are not known, they keep it from ever doing so.
func retentionLifts(n *tenancy.Namespace, t *sourceTopic, now time.Time) (lifts map[string]string, err error) {
	lifts = map[string]string{}
	byTime, bySize := wouldExpire(n.TopicSettings(t.Configs), t.partitions, now)
	if byTime || t.unsaved {
		lifts["retention.ms"] = "-1"
	}
	if bySize || t.unsaved && n.Policy.RetentionBytes != tenancy.Unlimited {
		lifts["retention.bytes"] = "-1"
	}
	configs := maps.Clone(lifts)
	for name, value := range t.Configs {
		if _, lifted := lifts[name]; !lifted {
			configs[name] = value
		}
	}
	if byTime, _ = wouldExpire(n.TopicSettings(configs), t.partitions, now); byTime {
		return nil, refusef("retention.max-time would delete restored records of %s at once: raise it with `terrace namespace set %s`, "+
			"or pass --apply-retention. Until then the namespace is read-only", t.Name, n)
	}
	return lifts, nil
}

// wouldExpire looks at each partition's oldest segment, since retention works from the front.
func wouldExpire(settings tenancy.TopicSettings, partitions []partition.Archived, now time.Time) (byTime, bySize bool) {
	for _, p := range partitions {
		first := slices.IndexFunc(p.Segments, func(s partition.ArchivedSegment) bool { return s.End > p.Start })
		if first < 0 || !settings.Delete {
			continue
		}
		newestMs, restBytes := p.Segments[first].MaxTimeMs, int64(0)
		if newestMs < 0 {
			newestMs = p.Segments[first].CreatedMs
		}
		for _, s := range p.Segments[first+1:] {
			restBytes += s.Bytes
		}
		byTime = byTime || settings.RetentionTime != tenancy.Unlimited && now.UnixMilli()-newestMs >= settings.RetentionTime.Milliseconds()
		bySize = bySize || restBytes >= settings.RetentionBytes
	}
	return byTime, bySize
}
