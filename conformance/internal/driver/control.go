package driver

import (
	"encoding/json"
	"net/http"

	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
)

func (d *driver) controlHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /cues", cueHandler(d.cueList.replace))
	mux.HandleFunc("POST /cues", cueHandler(d.cueList.add))
	mux.HandleFunc("POST /start-pod", func(w http.ResponseWriter, r *http.Request) {
		if err := d.startPod(r.URL.Query().Get("target")); err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
		}
	})
	mux.HandleFunc("GET /calls", func(w http.ResponseWriter, _ *http.Request) {
		calls, err := calllog.Read(d.backend.Dir())
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			err = json.NewEncoder(w).Encode(calls)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	return mux
}

func cueHandler(apply func([]cue.Cue)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		cues, err := cue.Read(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		apply(cues)
		w.WriteHeader(http.StatusNoContent)
	}
}
