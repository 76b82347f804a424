package archive_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// offered is what other programs may use. A name that a release has had must stay.
const offered = `
	Bucket Bucket.Get Bucket.List
	ErrDamaged ErrGone
	Filter Filter.Aborted Filter.Deleted Filter.FromOffset Filter.FromTime Filter.Overlaps Filter.SkipGaps
	Filter.ToOffset Filter.ToTime
	Gap Gap.From Gap.To
	Header Header.Key Header.Value
	NewReader Open
	Partition Partition.Deleted Partition.Gaps Partition.Index Partition.KeptFrom Partition.Namespace Partition.Segments
	Partition.Start Partition.StateErr Partition.Tenant Partition.Topic Partition.TopicID Partition.Unfinished
	Progress Progress.Bytes Progress.Manifests
	Reader Reader.Close Reader.List Reader.Progress Reader.Records Reader.Relist Reader.Verify
	Record Record.Aborted Record.Header Record.Headers Record.Key Record.Offset Record.Time Record.Value
	Segment Segment.BaseOffset Segment.Bytes Segment.ClusterID Segment.Created Segment.Disowned Segment.EndOffset
	Segment.Err Segment.FirstTime Segment.MaxTime Segment.Records Segment.Stem Segment.Superseded
	Store Store.CredentialsFile Store.Driver Store.Endpoint Store.Profile Store.Region Store.RoleARN Store.URL`

// offeredImports have the only foreign types that the API may show. Terrace's other packages may change.
var offeredImports = []string{"context", "iter", "time", "uuid"}

func TestExportsArePinnedAndShowNoOtherPackageOfTerrace(t *testing.T) {
	paths, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	found := exports{t: t}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		ast.FileExports(file)
		ast.Inspect(file, found.declaration)
	}
	slices.Sort(found.names)
	if want := strings.Fields(offered); !slices.Equal(found.names, want) {
		t.Errorf("the package exports\n%s\nwant\n%s", found.names, want)
	}
}

type exports struct {
	t     *testing.T
	names []string
}

func (e *exports) declaration(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.FuncDecl:
		if node.Recv == nil {
			e.add(node.Name.Name, node.Type)
			break
		}
		receiver := node.Recv.List[0].Type
		if pointer, ok := receiver.(*ast.StarExpr); ok {
			receiver = pointer.X
		}
		if owner := receiver.(*ast.Ident); owner.IsExported() {
			e.add(owner.Name+"."+node.Name.Name, node.Type)
		}
	case *ast.ValueSpec:
		for _, name := range node.Names {
			e.add(name.Name, node.Type)
		}
	case *ast.TypeSpec:
		e.add(node.Name.Name, node.Type)
		for _, member := range membersOf(node.Type) {
			for _, name := range member.Names {
				e.add(node.Name.Name+"."+name.Name, nil)
			}
		}
	default:
		return true
	}
	return false
}

func (e *exports) add(name string, of ast.Expr) {
	if e.names = append(e.names, name); of == nil {
		return
	}
	for node := range ast.Preorder(of) {
		if foreign, ok := node.(*ast.SelectorExpr); ok && !slices.Contains(offeredImports, foreign.X.(*ast.Ident).Name) {
			e.t.Errorf("%s shows %s.%s", name, foreign.X, foreign.Sel)
		}
	}
}

func membersOf(of ast.Expr) []*ast.Field {
	switch of := of.(type) {
	case *ast.StructType:
		return of.Fields.List
	case *ast.InterfaceType:
		return of.Methods.List
	}
	return nil
}
