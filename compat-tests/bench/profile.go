package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/terrace/terrace/compat-tests/harness"
)

// profile saves CPU profiles of a Terrace cluster's nodes, a second in each file, until stop is called, and then their
// heaps. It does nothing without -profiles.
func (b *bench) profile(t harness.T, cluster servers, name string) (stop func()) {
	ours, isTerrace := cluster.(*harness.Cluster)
	if b.profiles == "" || !isTerrace {
		return func() {}
	}
	dir := filepath.Join(b.profiles, strings.NewReplacer(" ", "-", ",", "").Replace(name))
	harness.Check(t, "making a directory for profiles", os.MkdirAll(dir, 0o755))
	ctx, cancel := context.WithCancel(t.Context())
	var savers sync.WaitGroup
	for _, node := range ours.Nodes {
		// A node that is killed leaves fewer files.
		savers.Go(func() {
			for save(ctx, node.URL()+"/debug/pprof/profile?seconds=1", dir, fmt.Sprintf("cpu-%d-*.pprof", node.ID)) {
			}
			save(t.Context(), node.URL()+"/debug/pprof/heap", dir, fmt.Sprintf("heap-%d-*.pprof", node.ID))
		})
	}
	return func() {
		cancel()
		savers.Wait()
	}
}

func save(ctx context.Context, url, dir, pattern string) (saved bool) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return false
	}
	file, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return false
	}
	_, err = file.Write(data)
	return file.Close() == nil && err == nil
}
