// Three files with fixed names, which crates/cli/src/dashboard/mod.rs serves.
export default {
  base: "./",
  logLevel: "warn",
  build: {
    emptyOutDir: true,
    modulePreload: false,
    license: { fileName: "LICENSES.md" },
    rolldownOptions: {
      output: { entryFileNames: "app.js", assetFileNames: "app[extname]" },
      // React libraries mark their files "use client", which means nothing in a bundle.
      checks: { moduleLevelDirective: false },
    },
  },
};
