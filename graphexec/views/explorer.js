// The explorer's front end. All markup arrives escaped from Python; any other text is set as text.
//
// A source answers its questions: the kernel for a widget, or embedded data for a page of its own.
//   start() and toggle(id) give a scene {svg, title, back}; reveal(id) one that also has `shown`
//   details(id) gives markup, and search(text) gives [id, path, op] for each match

const MARGIN = 16;
const [LEAST_ZOOM, LEAST_READABLE_ZOOM, MOST_ZOOM] = [0.03, 0.7, 4];

const FRAME = `
  <header>
    <input type="search" placeholder="Find a node or an op" aria-label="Find a node or an op">
    <button data-action="back" hidden>← Back</button>
    <span class="gx-status" role="status"></span>
    <button data-action="out" aria-label="Zoom out">−</button>
    <button data-action="in" aria-label="Zoom in">+</button>
    <button data-action="fit">Fit</button>
  </header>
  <div class="gx-hits" hidden></div>
  <div class="gx-stage" tabindex="0"></div>
  <aside></aside>`;
const HELP = `
  <h5>Click</h5><p>for attrs and, after a run, values and time</p>
  <h5>Double-click</h5><p>to open a box marked +</p>
  <h5>Drag</h5><p>to pan. Pinch, or scroll with Ctrl, to zoom.</p>`;

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** Pans and zooms the picture on a stage. */
class Camera {
  x = 0;
  y = 0;
  zoom = 1;

  constructor(stage) {
    this.stage = stage;
    stage.addEventListener("pointerdown", (event) => this.drag(event));
    stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  move(dx, dy) {
    this.x += dx;
    this.y += dy;
    const picture = this.stage.firstElementChild;
    if (picture) picture.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.zoom})`;
  }

  scale(factor, x = this.stage.clientWidth / 2, y = this.stage.clientHeight / 2) {
    const ratio = clamp(this.zoom * factor, LEAST_ZOOM, MOST_ZOOM) / this.zoom;
    this.zoom *= ratio;
    this.move((x - this.x) * (1 - ratio), (y - this.y) * (1 - ratio));
  }

  /** Show all of the picture, or its top if that would need a zoom below `least`. */
  fit(least = LEAST_ZOOM) {
    const { width, height } = this.stage.firstElementChild.viewBox.baseVal;
    const { clientWidth, clientHeight } = this.stage;
    this.zoom = clamp(Math.min((clientWidth - MARGIN) / width, (clientHeight - MARGIN) / height), least, 1.2);
    this.x = (clientWidth - width * this.zoom) / 2;
    this.y = Math.max(0, (clientHeight - height * this.zoom) / 2);
    this.move(0, 0);
  }

  centre(element) {
    const [box, view] = [element, this.stage].map((each) => each.getBoundingClientRect());
    const top = view.top + Math.max(MARGIN, (view.height - box.height) / 2);
    this.move(view.left + (view.width - box.width) / 2 - box.left, top - box.top);
  }

  drag(start) {
    if (start.button !== 0) return;
    const ended = new AbortController();
    let last = start;
    this.dragged = false;
    const follow = (event) => {
      this.dragged ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > 3;
      this.move(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    addEventListener("pointermove", follow, { signal: ended.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, () => ended.abort(), { signal: ended.signal });
    }
  }

  /** Until the stage is clicked, a plain wheel scrolls the notebook. A pinch arrives with ctrlKey. */
  wheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !this.stage.matches(":focus, body > * > *")) return;
    event.preventDefault();
    const view = this.stage.getBoundingClientRect();
    const factor = Math.exp(-clamp(event.deltaY, -30, 30) / 120);
    if (zooms) this.scale(factor, event.clientX - view.left, event.clientY - view.top);
    else this.move(-event.deltaX, -event.deltaY);
  }
}

class Explorer {
  constructor(parent, source) {
    this.source = source;
    this.root = parent.appendChild(document.createElement("div"));
    this.root.className = "gx gx-explorer";
    this.root.innerHTML = FRAME;
    const parts = [".gx-stage", "aside", "input", ".gx-hits", ".gx-status", "[data-action=back]"];
    [this.stage, this.panel, this.field, this.hits, this.status, this.back] = parts.map((selector) =>
      this.root.querySelector(selector),
    );
    this.camera = new Camera(this.stage);
    this.listen();
    this.attempt(async () => this.begin(await source.start()));
  }

  listen() {
    const on = (element, type, handle) =>
      element.addEventListener(type, (event) => this.attempt(() => handle(event)));
    const idAt = (event) => event.target.closest("[data-id]")?.dataset.id;
    const actions = {
      in: () => this.camera.scale(1.3),
      out: () => this.camera.scale(1 / 1.3),
      fit: () => this.camera.fit(),
      back: () => this.toggle(this.scene.back),
    };
    on(this.root.firstElementChild, "click", (event) => actions[event.target.dataset.action]?.());
    on(this.stage, "click", (event) => this.camera.dragged || this.select(idAt(event)));
    on(this.stage, "dblclick", (event) => this.toggle(idAt(event)));
    on(this.field, "input", () => this.search());
    on(this.field, "keydown", (event) => event.key === "Enter" && this.search().then(([hit]) => this.reveal(hit?.[0])));
    for (const list of [this.hits, this.panel]) on(list, "click", (event) => this.reveal(idAt(event)));
    // A notebook would take these as commands.
    for (const type of ["keydown", "dblclick"]) on(this.root, type, (event) => event.stopPropagation());
    this.root.dataset.lmSuppressShortcuts = "true";
    this.stage.addEventListener("mousedown", (event) => {
      event.stopPropagation();
      this.stage.focus({ preventScroll: true });
    });
    this.themes = new MutationObserver(() => this.matchTheme());
    this.themes.observe(document.body, { attributes: true });
    // A widget is rendered before it has a place on the page, and so before it has a size.
    this.sizes = new ResizeObserver(() => this.frame());
    this.sizes.observe(this.stage);
  }

  close() {
    this.themes.disconnect();
    this.sizes.disconnect();
  }

  async attempt(work) {
    try {
      await work();
    } catch (error) {
      this.status.textContent = error.message;
    }
  }

  /** JupyterLab and VS Code state their theme on the body. Elsewhere the browser's own applies. */
  matchTheme() {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    const light = jpThemeLight ? jpThemeLight === "true" : vscodeThemeKind?.includes("light");
    for (const element of [this.root, ...this.stage.children]) {
      element.classList.toggle("light", light === true);
      element.classList.toggle("dark", light === false);
    }
  }

  find(id) {
    return this.stage.querySelector(`[data-id="${id}"]`);
  }

  show(scene) {
    this.scene = scene;
    this.stage.innerHTML = scene.svg;
    this.status.textContent = scene.title;
    this.back.hidden = scene.back == null;
    this.find(this.selected)?.classList.add("selected");
    this.matchTheme();
    this.camera.move(0, 0);
  }

  async begin(scene) {
    this.show(scene);
    await this.select(scene.shown);
    this.isFramed = false;
    this.frame();
  }

  frame() {
    if (this.isFramed || !this.scene || !this.stage.clientWidth) return;
    this.isFramed = true;
    this.camera.fit(LEAST_READABLE_ZOOM);
    const chosen = this.find(this.selected);
    if (chosen && this.camera.zoom === LEAST_READABLE_ZOOM) this.camera.centre(chosen);
  }

  /** Fold or unfold, keeping the item's top edge where it was. */
  async toggle(id) {
    const scene = id == null ? null : await this.source.toggle(Number(id));
    if (!scene) return;
    const before = this.find(id)?.getBoundingClientRect();
    if (!before || scene.back !== this.scene.back) return this.begin(scene);
    this.show(scene);
    const after = this.find(id).getBoundingClientRect();
    this.camera.move(before.left + (before.width - after.width) / 2 - after.left, before.top - after.top);
  }

  async select(id, shown = id) {
    this.find(this.selected)?.classList.remove("selected");
    this.find(shown)?.classList.add("selected");
    this.selected = shown;
    this.hits.hidden = true;
    const markup = id == null ? "" : await this.source.details(Number(id));
    if (this.selected !== shown) return;
    this.panel.innerHTML = markup || HELP;
  }

  async reveal(id) {
    if (id == null) return;
    const scene = await this.source.reveal(Number(id));
    this.show(scene);
    await this.select(id, scene.shown);
    this.camera.scale(Math.max(1, 1 / this.camera.zoom));
    const chosen = this.find(scene.shown);
    if (chosen) this.camera.centre(chosen);
  }

  async search() {
    const text = this.field.value.trim();
    const found = text ? await this.source.search(text) : [];
    if (text !== this.field.value.trim()) return [];
    const rows = found.map(([id, path, op]) => {
      const row = Object.assign(document.createElement("button"), { textContent: path });
      row.dataset.id = id;
      row.append(Object.assign(document.createElement("small"), { textContent: op }));
      return row;
    });
    this.hits.replaceChildren(...rows);
    this.hits.hidden = !rows.length;
    this.status.textContent = text && !rows.length ? `No node matches "${text}"` : this.scene.title;
    return found;
  }
}

/** Asks the kernel. Every view of a widget hears every answer, so each question carries a random tag. */
function kernelSource(model) {
  const waiting = new Map();
  model.on("msg:custom", ({ tag, answer, error }) => {
    const [resolve, reject] = waiting.get(tag) ?? [];
    waiting.delete(tag);
    if (error) reject?.(new Error(error));
    else resolve?.(answer);
  });
  const ask = (question) => (argument) =>
    new Promise((...ends) => {
      const tag = Math.random().toString(36);
      waiting.set(tag, ends);
      model.send({ tag, question, argument });
    });
  const questions = ["toggle", "reveal", "details", "search"].map((name) => [name, ask(name)]);
  return { start: () => model.get("scene"), ...Object.fromEntries(questions) };
}

/** With no Graphviz at hand, it goes into a scope's own picture rather than unfolding it in place. */
function embeddedSource({ scenes, items, index, first, most }) {
  const reveal = (id) => ({ ...scenes[items[id].scene], shown: items[id].shown });
  let current;
  const go = (scene) => (current = scene);
  return {
    start: () => go(first.shown == null ? scenes[first.id] : reveal(first.shown)),
    toggle: (id) => (id === current.back ? go(reveal(id)) : scenes[id] && go(scenes[id])),
    reveal: (id) => items[id] && go(reveal(id)),
    details: (id) => items[id]?.details ?? "",
    search(text) {
      const wanted = text.toLowerCase();
      const matches = index.filter(([, path, op]) => `${path} ${op}`.toLowerCase().includes(wanted));
      const isExact = ([, path]) => `/${path.toLowerCase()}`.endsWith(`/${wanted}`);
      return matches.sort((a, b) => isExact(b) - isExact(a)).slice(0, most);
    },
  };
}

export function openPage(data) {
  return new Explorer(document.body, embeddedSource(data));
}

export default {
  render({ model, el }) {
    const explorer = new Explorer(el, kernelSource(model));
    return () => explorer.close();
  },
};
