package etcd

import (
	"errors"
	"sync"
	"testing"

	"github.com/rs/zerolog"
)

func TestWipedFounderDoesNotStartBeforeItHasHeardFromTheOthers(t *testing.T) {
	t.Parallel()
	servers := found(t)
	wiped := servers[2]
	<-wiped.etcd.ReadyNotify()
	put(t, servers[0].Store(), "key", "after all have published themselves")
	for _, s := range servers {
		s.Close()
	}

	options, waiting := wiped.options, make(chan struct{})
	options.Dir = t.TempDir()
	options.Log = zerolog.New(logTrigger{"waiting for a majority", sync.OnceFunc(func() { close(waiting) })})
	var starting sync.WaitGroup
	defer starting.Wait()
	starting.Go(func() {
		s, err := Start(patiently(t), options)
		if !errors.Is(err, ErrNotMember) {
			t.Errorf("starting the wiped founder: got %v, want ErrNotMember", err)
		}
		if err == nil {
			s.Close()
		}
	})
	<-waiting
	if HasMember(options.Dir) {
		t.Error("a member was started with nobody to ask")
	}
	for _, old := range servers[:2] {
		starting.Go(func() {
			if s, err := Start(patiently(t), old.options); err != nil {
				t.Error(err)
			} else {
				t.Cleanup(s.Close)
			}
		})
	}
}
