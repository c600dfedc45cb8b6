package mounts

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestAnExt4ThatHasGivenUpIsToldFromOneThatGoesOn(t *testing.T) {
	type files map[string]string
	const aborted, unreadable = "ext4_journal_check_start", "__ext4_find_entry"
	scarred := files{"errors_count": "3", "first_error_func": aborted, "last_error_func": aborted}
	for name, c := range map[string]struct {
		mounted files
		later   []files
		want    bool
	}{
		"no error":                      {nil, []files{nil}, false},
		"errors of an earlier life":     {scarred, []files{nil}, false},
		"an error that it survives":     {scarred, []files{{"errors_count": "4", "last_error_func": unreadable, "last_error_errcode": "2"}}, false},
		"an aborted journal":            {scarred, []files{{"errors_count": "4"}}, true},
		"a create on that":              {scarred, []files{{"errors_count": "5", "last_error_func": "__ext4_new_inode", "last_error_errcode": "8"}}, true},
		"a read error before the look":  {nil, []files{{"errors_count": "2", "first_error_func": aborted, "last_error_func": unreadable}}, true},
		"a read error after the look":   {scarred, []files{{"errors_count": "4"}, {"errors_count": "5", "last_error_func": unreadable}}, true},
		"any error with remount-ro":     {files{"options": "rw\nerrors=remount-ro"}, []files{{"errors_count": "1", "last_error_func": unreadable}}, true},
		"remount-ro after the error":    {nil, []files{{"errors_count": "1"}, {"options": "rw\nerrors=remount-ro"}}, false},
		"an earlier life in remount-ro": {files{"errors_count": "1", "options": "rw\nerrors=remount-ro"}, []files{nil}, false},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			sys, proc := filepath.Join(root, "sys/fs/ext4/sdb"), filepath.Join(root, "proc/fs/ext4/sdb")
			must := func(errs ...error) {
				t.Helper()
				if err := errors.Join(errs...); err != nil {
					t.Fatal(err)
				}
			}
			set := func(f files) {
				for file, text := range f {
					must(os.WriteFile(filepath.Join(sys, file), []byte(text+"\n"), 0o600), os.WriteFile(filepath.Join(proc, file), []byte(text+"\n"), 0o600))
				}
			}
			start := func() PathState {
				return PathState{Top: &Mount{FsType: "ext4", Device: "8:16", SuperOptions: []string{"rw"}}, ext4: &ext4Watch{root: root}}
			}
			must(os.MkdirAll(sys, 0o700), os.MkdirAll(proc, 0o700), os.MkdirAll(root+string(Sys), 0o700), os.Symlink("../../block/sdb", root+string(Sys)+"/8:16"))
			set(files{"errors_count": "0"})
			set(c.mounted)
			at := start()
			recorded := at.Ext4Errors()
			for i, f := range c.later {
				if set(f); at.GaveUp("") != c.want {
					t.Errorf("look %d is wrong", i)
				}
				if i == 0 && start().GaveUp(recorded) != c.want {
					t.Error("the look after a restart is wrong")
				}
			}

			// Mounted anew, it has the same errors and another folder.
			must(os.Rename(sys, sys+"-old"), os.CopyFS(sys, os.DirFS(sys+"-old")))
			if at.GaveUp(recorded) || start().GaveUp(recorded) {
				t.Error("it has given up in its next life too")
			}
		})
	}
}
