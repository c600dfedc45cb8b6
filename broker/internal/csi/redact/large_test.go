package redact

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestG8NoSecretSurvivesAtACut(t *testing.T) {
	long := strings.Repeat("Z", 3*keptEnd)
	for name, c := range map[string]struct{ secret, quoted string }{
		"the call's own":      {"ZYZYZZYY", "ZYZYZZYY"},
		"in base64":           {"e\x96Ye\x96Y", "ZZZZZZZZ"},
		"another call's":      {"", "password=ZZZZ"},
		"in quotes":           {"", `token="ZZ ZZ, ZZ"`},
		"in a URL":            {"", "smb://me:ZZZZ@host"},
		"a JWT":               {"", "eyJZZZZZZZZ.ZZZZZZZZ.ZZ"},
		"longer than the end": {long, long},
		"a long value":        {"", `password="` + long + ` Z"`},
	} {
		for shift := range min(len(c.quoted), 30) + 2 {
			pad := strings.Repeat(" ", keptEnd-shift)
			got := secretsOf(c.secret).Scrub(pad + c.quoted + strings.Repeat(" ", keptEnd) + c.quoted + pad)
			if strings.ContainsAny(got, "ZY") || len(got) > 2*keptEnd+100 {
				t.Fatalf("%s, %d bytes before the cut: %d bytes with %.100q", name, shift, len(got), strings.Fields(got))
			}
		}
	}
}

func TestALongTextKeepsBothEnds(t *testing.T) {
	got := secretsOf("hunter2").Scrub("mount failed: " + strings.Repeat("x", 1<<20) + ": hunter2 denied")
	if !strings.HasPrefix(got, "mount failed: x") || !strings.HasSuffix(got, "x: "+Mask+" denied") || !strings.Contains(got, "x…x") {
		t.Errorf("got %d bytes that begin with %.30q", len(got), got)
	}
}

func TestG8WhatIsTooMuchToSearchIsWithheld(t *testing.T) {
	var lines strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&lines, "line-%08d\n", i)
	}
	for _, secret := range []string{lines.String(), strings.Repeat("x", maxSecretBytes+1)} {
		if got := secretsOf(secret).Scrub(strings.Repeat("line-00019999 ", 5000)); got != withheld {
			t.Errorf("got %.40q", got)
		}
	}
	if got := Flags([]string{"ro", "password=" + strings.Repeat("x", maxFlagBytes), "pass=x", "noatime"}); fmt.Sprint(got) != fmt.Sprint([]string{"ro", Mask, Mask, "noatime"}) {
		t.Errorf("got %.40q", got)
	}
}

// likelyPattern says in short what findLikely must find.
var likelyPattern = regexp.MustCompile(`(?i)(?:` +
	`(?:password|passwd|pass|pwd|secret|token|[_-]key|secretkey|accesskey|accountkey)=("[^"]*"|[^,\s]+)` +
	`|://[^/:@\s]*:([^/\s]+)@` +
	`|\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*))`)

func FuzzLikely(f *testing.F) {
	for _, seed := range []string{
		`-o PASS=a,api_key="b c" token="d`, "x://:a@b@c/d://e:@f://g@h:i://j:k", "a-eyJ-eyJhbGciOiJS.eyJzdWIiOiJ4.c2ln.d", "pwd=pwd=,pwd=",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.ContainsAny(text, "ſK") { // the pattern folds these into s and k
			return
		}
		e := excerpt{text, 0, make([]bool, len(text))}
		findLikely(text, e.hide)
		for _, match := range likelyPattern.FindAllStringSubmatchIndex(text, -1) {
			for group := 2; group < len(match); group += 2 {
				for i := match[group]; i < match[group+1]; i++ {
					if !e.hidden[i] {
						t.Fatalf("%q became %q", text, e.masked())
					}
				}
			}
		}
	})
}

func BenchmarkScrubAMegabyte(b *testing.B) {
	for _, word := range []string{"mount: exit status 32 ", "=", "-eyJ", "://a", "pass=", "a"} {
		secrets, text := secretsOf("hunter2", strings.Repeat("a", 1<<16)), strings.Repeat(word, 1<<20/len(word))
		b.Run(word, func(b *testing.B) {
			for b.Loop() {
				secrets.Scrub(text)
			}
		})
	}
}
