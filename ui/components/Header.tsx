import { Monitor, Moon, Sun } from "lucide-react";
import { type ReactElement, useEffect, useState } from "react";

const THEMES = [
  { name: "system", Icon: Monitor },
  { name: "light", Icon: Sun },
  { name: "dark", Icon: Moon },
];

export function Header(): ReactElement {
  const [theme, setTheme] = useState(() => localStorage.getItem("theme") ?? "system");
  useEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem("theme", theme);
  }, [theme]);
  return (
    <header className="top-bar">
      <a className="brand" href="#/">
        <svg viewBox="0 0 16 16" aria-hidden="true">
          <path d="M1 3h3v2h2V3h4v2h2V3h3v11h-5v-3a2 2 0 0 0-4 0v3H1z" />
        </svg>
        Sandcastle
      </a>
      <fieldset className="segmented" aria-label="Theme">
        {THEMES.map(({ name, Icon }) => (
          <button
            key={name}
            type="button"
            aria-label={`Use the ${name} theme`}
            aria-pressed={name === theme}
            onClick={() => setTheme(name)}
          >
            <Icon />
          </button>
        ))}
      </fieldset>
    </header>
  );
}
