// Package console serves the files of the web console, which are in the binary.
//
// The files hold no data, so they need no login: all that a page shows comes from the HTTP API,
// under its caller's rights. The package keeps no state, is safe for concurrent use, and is not
// offered to other programs.
package console

import (
	"embed"
	"io/fs"
	"net/http"
	"strings"
)

// Path is where the files are. The page itself is at the root.
const Path = "/console/"

// policy lets a page load and call only its own node, and makes the browser refuse markup from a string.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed web
var files embed.FS

// types does not depend on the machine's tables, which may call a script plain text.
var types = map[string]string{
	"html": "text/html; charset=utf-8", "css": "text/css; charset=utf-8", "js": "text/javascript; charset=utf-8", "svg": "image/svg+xml",
}

// Serve answers a request for the root, or for a file below Path.
func Serve(w http.ResponseWriter, r *http.Request) {
	name, isFile := strings.CutPrefix(r.URL.Path, Path)
	if !isFile || name == "" {
		name = "index.html"
	}
	content, err := fs.ReadFile(files, "web/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", types[name[strings.LastIndexByte(name, '.')+1:]])
	header.Set("Content-Security-Policy", policy)
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache") // After an upgrade, no old file meets a new one.
	_, _ = w.Write(content)                 // The browser has gone.
}
