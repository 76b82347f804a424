package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"
)

const logTimeFormat = "2006-01-02T15:04:05.000Z07:00"

func newLogger(out io.Writer, levelName, format string) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(levelName)
	if err != nil || level < zerolog.DebugLevel || level > zerolog.ErrorLevel {
		return zerolog.Nop(), fmt.Errorf("--log-level %q: choose debug, info, warn or error", levelName)
	}
	log := zerolog.New(out).Level(level).Hook(zerolog.HookFunc(func(event *zerolog.Event, _ zerolog.Level, _ string) {
		event.Str(zerolog.TimestampFieldName, time.Now().Format(logTimeFormat))
	}))
	terminal := isTerminal(out)
	switch format = strings.ToLower(format); {
	case format == "text" || format == "auto" && terminal:
		plain := !terminal || os.Getenv("NO_COLOR") != ""
		return log.Output(zerolog.ConsoleWriter{Out: out, TimeFormat: time.TimeOnly, NoColor: plain}), nil
	case format == "json" || format == "auto":
		return log, nil
	}
	return zerolog.Nop(), fmt.Errorf("--log-format %q: choose text, json or auto", format)
}
