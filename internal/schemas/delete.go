package schemas

import (
	"context"
	"slices"

	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// DeleteSubject soft-deletes a subject's versions or, once they are, removes them with its settings.
// It returns their numbers.
func (s *Service) DeleteSubject(ctx context.Context, n *tenancy.Namespace, subject string, permanent bool) (numbers []int32, err error) {
	err = s.change(ctx, n, removing, func(_ context.Context, e *edit) error {
		subject := e.aliased(subject)
		switch quoted := tenancy.Quote(subject); {
		case !e.has(subject, WithDeleted):
			return noSubject(subject)
		case !permanent && !e.has(subject, Live):
			return Refuse(CodeSubjectSoftDeleted, "subject %s was soft deleted: set permanent=true to delete it for good", quoted)
		case permanent && e.has(subject, Live):
			return Refuse(CodeSubjectNotSoftDeleted, "subject %s must be soft deleted first: leave out permanent=true", quoted)
		}
		doomed := e.versions(subject, deletable(permanent))
		numbers = nil
		for _, v := range doomed {
			numbers = append(numbers, v.number)
		}
		return e.delete(subject, doomed, permanent)
	})
	return numbers, err
}

// DeleteVersion is DeleteSubject for one version, or the Latest.
func (s *Service) DeleteVersion(ctx context.Context, n *tenancy.Namespace, subject string, number int32, permanent bool) (deleted int32, err error) {
	err = s.change(ctx, n, removing, func(_ context.Context, e *edit) error {
		subject, filter := e.aliased(subject), WithDeleted
		if number == Latest {
			filter = deletable(permanent)
		}
		v, err := e.find(subject, number, filter)
		switch quoted := tenancy.Quote(subject); {
		case err != nil:
			return err
		case !permanent && v.Deleted:
			return Refuse(CodeVersionSoftDeleted, "version %d of subject %s was soft deleted: set permanent=true to delete it for good", v.number, quoted)
		case permanent && !v.Deleted:
			return Refuse(CodeVersionNotSoftDeleted, "version %d of subject %s must be soft deleted first: leave out permanent=true", v.number, quoted)
		}
		deleted = v.number
		return e.delete(subject, []version{v}, permanent)
	})
	return deleted, err
}

// deletable passes the versions that a deletion sees, both as its targets and as their referrers.
func deletable(permanent bool) Filter {
	if permanent {
		return WithDeleted
	}
	return Live
}

func (e *edit) delete(subject string, doomed []version, permanent bool) error {
	if err := e.mayChange(subject); err != nil {
		return err
	}
	if err := e.checkUnreferenced(doomed, deletable(permanent)); err != nil {
		return err
	}
	if !permanent {
		for _, v := range doomed {
			deleted := *v.SchemaVersion
			deleted.Deleted = true
			e.putVersion(deleted)
		}
		return nil
	}
	e.expireMarks()
	if e.erase(subject, doomed); len(doomed) == len(e.subjects[subject]) {
		for _, name := range settingNames {
			e.set(subject, name, "")
		}
	}
	e.collect()
	return nil
}

// checkUnreferenced lets versions go only together with all that refer to them.
func (t *table) checkUnreferenced(doomed []version, filter Filter) error {
	going := make(map[*state.SchemaVersion]bool, len(doomed))
	for _, v := range doomed {
		going[v.SchemaVersion] = true
	}
	referrers := t.referrers(filter)
	for id, users := range referrers.users {
		referrers.users[id] = slices.DeleteFunc(users, func(v version) bool { return going[v.SchemaVersion] })
	}
	for _, v := range doomed {
		for _, id := range referrers.ids[Use{v.Subject, v.number}] {
			if by := referrers.users[id]; len(by) > 0 {
				return Refuse(CodeReferenced, "version %d of subject %s is referred to by version %d of %s: delete that first",
					v.number, tenancy.Quote(v.Subject), by[0].number, tenancy.Quote(by[0].Subject))
			}
		}
	}
	return nil
}

// erase removes some of a subject's versions. One that had moved up keeps the number that it got.
func (e *edit) erase(subject string, doomed []version) {
	for _, v := range e.subjects[subject] {
		stays := !slices.Contains(doomed, v)
		if stays && v.number == v.Version {
			continue
		}
		stored := *v.SchemaVersion
		if stays {
			moved := stored
			moved.Version = v.number
			e.putVersion(moved)
		}
		stored.Gone = true
		e.putVersion(stored)
	}
}
