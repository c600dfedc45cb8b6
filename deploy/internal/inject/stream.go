package inject

import (
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/yamledit"
)

// listItem is an object and the list that holds it: the file's documents, or a List's items.
type listItem struct{ object, list *yamledit.Node }

func objectsOf(list *yamledit.Node) (objects []listItem) {
	for _, object := range list.Items() {
		if items := object.Get("items"); strings.HasSuffix(object.Text("kind"), "List") && items.Is(yamledit.List) {
			objects = append(objects, objectsOf(items)...)
		} else if object.Is(yamledit.Mapping) {
			objects = append(objects, listItem{object, list})
		}
	}
	return objects
}

func nodesOf(objects []listItem) (nodes []*yamledit.Node) {
	for _, p := range objects {
		nodes = append(nodes, p.object)
	}
	return nodes
}

// insertBefore has kubectl create an object before the workload that needs it.
func (p listItem) insertBefore(object *yamledit.Node) {
	p.list.Children = slices.Insert(p.list.Children, slices.Index(p.list.Children, p.object), object)
}

func (p listItem) remove() { p.list.Remove(p.object) }

// update gives an earlier run's object its new content, and keeps its metadata.
func (p listItem) update(to *yamledit.Node) {
	for _, key := range []string{"data", "binaryData", "rules", "subjects"} {
		if content := to.Get(key); content != nil {
			p.object.Set(key, content)
		} else {
			p.object.Remove(p.object.Get(key))
		}
	}
}
