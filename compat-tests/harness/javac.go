package harness

import (
	"os"
	"path/filepath"
)

// CompileJava compiles the sources of some directories against a set of jars, and returns the class path of both.
func CompileJava(t T, jars string, dirs ...string) string {
	t.Helper()
	var sources []string
	for _, dir := range dirs {
		found, err := filepath.Glob(filepath.Join(dir, "*.java"))
		Check(t, "finding the Java sources", err)
		sources = append(sources, found...)
	}
	classes, libraries := TempDir(t), ClassPath(t, jars)
	options := []string{"-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", libraries, "-d", classes}
	Command{Path: Program(t, "javac"), Args: append(options, sources...)}.Run(t)
	return classes + string(os.PathListSeparator) + libraries
}
