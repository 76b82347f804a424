package node

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const modulePath = "github.com/terrace/terrace/"

// layers is the table of docs/architecture.md, from the top. A directory covers those below it,
// unless they have a row of their own.
var layers = [][]string{
	{"cmd/terrace"},
	{"internal/doctor"},
	{"internal/node", "internal/load"},
	{"internal/admin"},
	{"kafkaproto", "internal/inspect", "internal/signals"},
	{"internal/geo"},
	{"internal/geo/stream"},
	{"internal/archiving", "internal/usage"},
	{"internal/txn", "internal/shares"},
	{"internal/groups", "internal/schemas"},
	{"internal/statelog"},
	{"internal/partition"},
	{"internal/cluster"},
	{"tenancy/acl", "tenancy/quota", "tenancy/groupconfig"},
	{"tenancy/access"},
	{"tenancy"},
	{"offload"},
	{"offload/parquet"},
	{"offload/archive"},
	{"offload/drivers"},
	{"offload/state"},
	{"offload/schema"},
	{"offload/objectstore", "offload/internal"},
	{"ledgers"},
	{"bookie"},
	{"internal/meta", "internal/peer", "internal/recordbatch", "internal/vfs"},
	{"internal/bufpool", "internal/cow", "internal/certs", "internal/docstest"},
	{"internal/sockets"},
}

func layerOf(dir string) (name string, row int) {
	for ; dir != "."; dir = filepath.Dir(dir) {
		if row := slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, dir) }); row >= 0 {
			return dir, row
		}
	}
	return "", -1
}

// importProblem says what is wrong with one package importing another, if anything.
func importProblem(dir, imported string) string {
	from, fromRow := layerOf(dir)
	knowsKafka := strings.Contains(imported, "franz-go") || strings.HasSuffix(imported, "/recordbatch")
	if (from == "bookie" || from == "ledgers") && knowsKafka {
		return "storage knows nothing of Kafka"
	}
	target, ours := strings.CutPrefix(imported, modulePath)
	to, toRow := layerOf(target)
	switch {
	case fromRow < 0:
		return "the package is in no layer"
	case ours && from != to && toRow <= fromRow:
		return "imports point down"
	}
	return ""
}

func TestImportsPointDown(t *testing.T) {
	for _, wrong := range [][2]string{
		{"bookie", modulePath + "ledgers"}, {"ledgers", modulePath + "internal/recordbatch"},
		{"offload/archive", modulePath + "offload"}, {"internal/util", "fmt"},
	} {
		if importProblem(wrong[0], wrong[1]) == "" {
			t.Errorf("%s may import %s", wrong[0], wrong[1])
		}
	}

	const root = "../.."
	files := 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		relative, _ := filepath.Rel(root, path)
		if entry.IsDir() && path != root && (entry.Name()[0] == '.' || relative == "compat-tests" || relative == "data") {
			return filepath.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if problem := importProblem(filepath.Dir(relative), imported); problem != "" {
				t.Errorf("%s imports %s: %s", relative, imported, problem)
			}
		}
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}
