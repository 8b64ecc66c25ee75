import { type ReactElement, useState } from "react";
import { Header } from "./components/Header";
import { type Filter, OverviewPage } from "./overview/OverviewPage";
import { useRoute } from "./route";
import { RunPage } from "./run/RunPage";
import { useShortcuts } from "./shortcuts";

export function App(): ReactElement {
  const { runId, tab } = useRoute();
  // Kept here, so that it survives a visit to a run.
  const [filter, setFilter] = useState<Filter>({ since: "", search: "", limit: 100 });
  useShortcuts();
  return (
    <>
      <Header />
      <main>
        {runId ? (
          <RunPage key={runId} id={runId} tab={tab} />
        ) : (
          <OverviewPage filter={filter} onFilter={setFilter} />
        )}
      </main>
      <footer className="shortcuts">
        <kbd>j</kbd> <kbd>k</kbd> move <kbd>/</kbd> search or steer <kbd>Esc</kbd> back
      </footer>
    </>
  );
}
