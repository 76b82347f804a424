package harness

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// Metrics returns the node's own series, without the buckets of histograms. A key is a name with its labels.
func (n *Node) Metrics(ctx context.Context, client *http.Client) (map[string]float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.URL()+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", n.Name, response.Status)
	}
	values, lines := map[string]float64{}, bufio.NewScanner(response.Body)
	for lines.Scan() {
		if line := lines.Text(); strings.HasPrefix(line, "terrace_") && !strings.Contains(line, "_bucket{") {
			at := strings.LastIndexByte(line, ' ') // A label may have spaces.
			if values[line[:max(0, at)]], err = strconv.ParseFloat(line[at+1:], 64); err != nil {
				return nil, err
			}
		}
	}
	return values, lines.Err()
}
