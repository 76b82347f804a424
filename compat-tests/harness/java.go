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

// ClassPath returns the Java class path of a set of jars under .tools/, such as "kafka".
func ClassPath(t T, jars string) string {
	t.Helper()
	return filepath.Join(Tool(t, jars), "lib", "*")
}

// Java returns a command for a short-lived JVM, which starts faster without the optimizing compiler.
func Java(t T, classPath, class string, args ...string) Command {
	t.Helper()
	options := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", javaLogLevel, "-cp", classPath, class}
	return Command{Path: Program(t, "java"), Args: append(options, args...)}
}

const javaLogLevel = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
