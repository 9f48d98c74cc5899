// Not a module: it runs before the first paint, so a dark page never flashes white.
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const preferred = () => (system.matches ? "dark" : "light");

  const show = (theme) => {
    document.documentElement.dataset.theme = theme;
    dispatchEvent(new Event("themechange"));
  };
  const restore = () => show(localStorage.getItem("polyevo.theme") ?? preferred());

  addEventListener("themeswitch", () => {
    const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    // Switching back to the system's theme follows the system again.
    if (theme === preferred()) localStorage.removeItem("polyevo.theme");
    else localStorage.setItem("polyevo.theme", theme);
    show(theme);
  });
  system.addEventListener("change", restore);
  restore();
}
