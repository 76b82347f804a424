package schemas

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/state"
)

// Compare says why a schema is incompatible with a version of a subject, if it is. With zero for the
// version, it takes those that a registration would.
func (v *View) Compare(ctx context.Context, subject string, number int32, p Proposal) (reasons []string, err error) {
	subject, c := v.aliased(subject), &candidate{Proposal: p}
	earlier := v.versions(subject, Live)
	if one, found := v.at(subject, number, Live); found {
		earlier = []version{one}
	} else if number > 0 {
		return nil, noVersion(subject, number)
	}
	if err := v.prepare(ctx, subject, c); err != nil {
		return nil, err
	}
	entry := v.inheriting(subject, c)
	return v.compare(ctx, subject, c, &entry, earlier)
}

type verdictKey struct {
	earlier  uuid.UUID
	backward bool
}

// compare holds a candidate to the subject's level. It stops at the latest version that is incompatible.
func (v *View) compare(ctx context.Context, subject string, c *candidate, entry *state.SchemaEntry, earlier []version) (reasons []string, err error) {
	direction, transitive := strings.CutSuffix(v.inherited(subject, settingCompatibility), "_TRANSITIVE")
	if direction == "NONE" {
		return nil, nil
	}
	group := v.inherited(subject, settingGroup)
	own := propertiesOf(entry)[group]
	for _, old := range slices.Backward(earlier) {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("%w: the subject's versions take too long to compare", ErrUnavailable)
		}
		if v.byID[old.ID] == nil || group != "" && propertiesOf(v.byID[old.ID])[group] != own {
			continue
		}
		for _, backward := range []bool{true, false} {
			if direction != "FULL" && backward != (direction == "BACKWARD") {
				continue
			}
			found, err := v.verdict(ctx, c, old.ID, backward)
			if err != nil {
				return nil, err
			}
			way := "version %d cannot read the new schema's data: %s"
			if backward {
				way = "the new schema cannot read the data of version %d: %s"
			}
			for _, reason := range found {
				reasons = append(reasons, fmt.Sprintf(way, old.number, reason))
			}
		}
		if len(reasons) > 0 || !transitive {
			break
		}
	}
	return reasons[:min(len(reasons), maxReasons)], nil
}

func (v *View) verdict(ctx context.Context, c *candidate, id int32, backward bool) (reasons []string, err error) {
	key := verdictKey{v.byID[id].GUID, backward}
	if reasons, known := c.verdicts[key]; known {
		return reasons, nil
	}
	reader, err := v.parsedSchema(ctx, id)
	if err != nil {
		return nil, err
	}
	writer := c.parsed
	if backward {
		reader, writer = writer, reader
	}
	if err := v.service.work(ctx, v.namespace, func() { reasons = reader.CanRead(writer) }); err != nil {
		return nil, err
	}
	c.verdicts[key] = reasons
	return reasons, nil
}
