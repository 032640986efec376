// Light or dark: as the system has it, until the user chooses the other.

const name = 'troupe theme';
const system = () => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(name) ?? '';
}

export function switchTheme() {
  const next = (localStorage.getItem(name) ?? system()) === 'dark' ? 'light' : 'dark';
  if (next === system()) localStorage.removeItem(name);
  else localStorage.setItem(name, next);
  applyTheme();
}
