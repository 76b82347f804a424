package console

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	wide, narrow, height = 1360, 390, 800
	// maxTabs is more than any page has controls before the one that is wanted.
	maxTabs = 150
)

// startChromium starts a browser that trusts one node's key, and can look up no name.
func startChromium(t *testing.T, certs *harness.Certs, node *harness.Node) context.Context {
	dir, home := certs.NodeDir(t, node.ID), harness.TempDir(t)
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	harness.Check(t, "reading the node's certificate", err)
	key := sha256.Sum256(pair.Leaf.RawSubjectPublicKeyInfo)
	// The defaults turn off background networking, sync, crash reports and the sending of metrics.
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(harness.Program(t, "chromium")), chromedp.DisableGPU, chromedp.StartTimeout(harness.Patience),
		chromedp.UserDataDir(filepath.Join(home, "profile")), chromedp.Env("HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-domain-reliability", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("no-pings", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(key[:])),
	)
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	browser, _ := chromedp.NewContext(allocator)
	t.Cleanup(func() { _ = chromedp.Cancel(browser) }) // If it will not close, release kills it.
	harness.Check(t, "starting Chromium", chromedp.Do(browser))
	return browser
}

// A tab fails its test on any error in the browser's console, and any request to another origin.
type tab struct {
	t      *testing.T
	ctx    context.Context
	origin string

	mu       sync.Mutex
	expected []string // Parts of the errors that the test causes.
	faults   []string
	urls     []string
}

func openTab(t *testing.T, browser context.Context, origin string, expected ...string) *tab {
	b := &tab{t: t, origin: origin, expected: expected}
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithListener(b.observe))
	b.ctx = ctx
	t.Cleanup(func() {
		closeTab()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, fault := range b.faults {
			t.Errorf("in the browser: %s", fault)
		}
	})
	harness.Check(t, "opening a tab", chromedp.Do(ctx))
	b.resize(wide)
	return b
}

func (b *tab) observe(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var fault string
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		details, _ := json.Marshal(e.ExceptionDetails) // It came as JSON.
		fault = string(details)
	case *runtime.EventConsoleAPICalled:
		fault = fmt.Sprintf("console.%s was called", e.Type)
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" || e.Entry.Level == "warning" {
			fault = e.Entry.Text + " " + e.Entry.URL
		}
	case *network.EventRequestWillBeSent:
		// The browser's own controls, such as a date picker, draw with data URLs.
		if url := e.Request.URL; !strings.HasPrefix(url, b.origin+"/") && !strings.HasPrefix(url, "data:image/") {
			fault = "a request to " + url
		}
		b.urls = append(b.urls, e.Request.URL)
	}
	if fault != "" && !slices.ContainsFunc(b.expected, func(part string) bool { return strings.Contains(fault, part) }) {
		b.faults = append(b.faults, fault)
	}
}

// expectRefusal allows the line that Chromium logs for each reply of a path with this status.
func (b *tab) expectRefusal(status int, path string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, reason := range []string{"", http.StatusText(status)} { // HTTP/2 has none.
		b.expected = append(b.expected, fmt.Sprintf("status of %d (%s) %s%s", status, reason, b.origin, path))
	}
}

// requested reports whether any URL had this in it.
func (b *tab) requested(part string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.urls, func(url string) bool { return strings.Contains(url, part) })
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	harness.Check(b.t, "driving the browser", err)
	return result
}

// script puts each argument, quoted as JavaScript, in the place of a $1, $2 and so on.
func script(code string, args ...any) string {
	var places []string
	for i, arg := range args {
		quoted, _ := json.Marshal(arg) // Only strings are given.
		places = append(places, fmt.Sprintf("$%d", i+1), string(quoted))
	}
	return strings.NewReplacer(places...).Replace(code)
}

func (b *tab) holds(condition string, args ...any) bool {
	b.t.Helper()
	return run(b, chromedp.Evaluate[bool]("Boolean("+script(condition, args...)+")"))
}

func (b *tab) text() string {
	return run(b, chromedp.Evaluate[string]("document.body.innerText"))
}

// await waits for a condition in JavaScript.
func (b *tab) await(condition string, args ...any) {
	b.t.Helper()
	condition = script(condition, args...)
	harness.Eventually(b.t, condition, func(context.Context) error {
		if run(b, chromedp.Evaluate[bool]("Boolean("+condition+")")) {
			return nil
		}
		return fmt.Errorf("the page says:\n%.3000s", b.text())
	})
}

// see waits until the page has loaded, and shows each of some texts.
func (b *tab) see(texts ...string) {
	b.t.Helper()
	b.await(`document.querySelector("main") && !document.querySelector("[aria-busy=true]") &&
		($1 ?? []).every(text => document.body.innerText.replace(/\s+/g, " ").includes(text))`, texts)
}

// visit goes to an address within the console, as a link does.
func (b *tab) visit(hash string, texts ...string) {
	b.t.Helper()
	run(b, chromedp.Evaluate[bool](script(`new Promise(shown => {
		addEventListener("hashchange", () => shown(true), {once: true});
		history.replaceState(null, "", "#/left");
		location.hash = $1;
	})`, hash), chromedp.EvalAwaitPromise))
	b.see(texts...)
}

func (b *tab) press(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

// tabTo presses Tab until the focus is on the control with this label, name or text, and requires that the focus shows.
func (b *tab) tabTo(name string) {
	b.t.Helper()
	for range maxTabs {
		if b.holds(`(e => e !== document.body && [e.ariaLabel, e.name, e.textContent].includes($1))(document.activeElement)`, name) {
			if !b.holds(`getComputedStyle(document.activeElement).outlineStyle !== "none"`) {
				b.t.Errorf("the focus on %q cannot be seen", name)
			}
			return
		}
		b.press(kb.Tab)
	}
	b.t.Fatalf("Tab does not reach %q in:\n%.3000s", name, b.text())
}

// use reaches a control by keyboard, and types keys there.
func (b *tab) use(name, keys string) {
	b.t.Helper()
	b.tabTo(name)
	b.press(keys)
}

func (b *tab) resize(width int64) { run(b, chromedp.EmulateViewport(width, height)) }

func (b *tab) prefer(scheme string) {
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	harness.Check(b.t, "preferring "+scheme, err)
}

// inspect requires of the page on view that it shows no failure, fits a wide screen and a narrow one,
// names its controls, and has made no element from a user's text. With COMPAT_SCREENSHOTS it is photographed.
func (b *tab) inspect(name string) {
	b.t.Helper()
	for what, fault := range map[string]string{
		"shows a failure":          `document.querySelector("main [role=alert] .notice")`,
		"shows a missing value":    `/undefined|NaN|\[object/.test(document.body.innerText)`,
		"has a user's markup":      `document.querySelector("body :is(script, marquee, img:not(.brand img))") || window.ran`,
		"has an unnamed control":   `[...document.querySelectorAll("input, select, textarea, button, a")].some(e => !e.ariaLabel && !e.labels?.length && !e.textContent)`,
		"is wider than the screen": `document.documentElement.scrollWidth > document.documentElement.clientWidth`,
	} {
		if b.holds(fault) {
			b.t.Errorf("%s %s:\n%.3000s", name, what, b.text())
		}
	}
	b.photograph(name)
	b.resize(narrow)
	if b.holds(`document.documentElement.scrollWidth > document.documentElement.clientWidth`) {
		b.t.Errorf("%s is wider than a narrow screen", name)
	}
	b.photograph(name + "-narrow")
	b.resize(wide)
}

func (b *tab) photograph(name string) {
	if dir := os.Getenv("COMPAT_SCREENSHOTS"); dir != "" {
		const lossless = 100
		harness.Check(b.t, "saving a screenshot", os.WriteFile(filepath.Join(dir, name+".png"), run(b, chromedp.FullScreenshot(lossless)), 0o644))
	}
}
