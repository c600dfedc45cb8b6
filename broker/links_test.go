package broker_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock    = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^\w -]`)
	relativeLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
)

// prose returns a page without its code blocks.
func prose(path string) (string, error) {
	text, err := os.ReadFile(path)
	return codeBlock.ReplaceAllString(string(text), ""), err
}

// followLink looks for the file that a page links to, and for the heading if there is an anchor.
func followLink(page, file, anchor string) error {
	if file != "" {
		page = filepath.Join(filepath.Dir(page), file)
	}
	if anchor == "" {
		_, err := os.Stat(page)
		return err
	}
	text, err := prose(page)
	if err != nil {
		return err
	}
	for _, h := range heading.FindAllStringSubmatch(text, -1) {
		if strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor {
			return nil
		}
	}
	return fmt.Errorf("%s has no heading for #%s", page, anchor)
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	links := 0
	must(t, filepath.WalkDir("..", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() && slices.Contains([]string{".git", "testdata", "target", "bin", "dist"}, e.Name()) {
			return fs.SkipDir
		}
		if filepath.Ext(path) != ".md" {
			return nil
		}
		text, err := prose(path)
		for _, link := range relativeLink.FindAllStringSubmatch(text, -1) {
			links++
			if err := followLink(path, link[1], link[2]); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
		return err
	}))
	if links == 0 || followLink("../README.md", "", "no-such-heading") == nil || followLink("../README.md", "no-such-file", "") == nil {
		t.Errorf("this check cannot fail; it saw %d links", links)
	}
}
