"""Measure a page's figures as a phone shows them."""

WIDTH = 390
LEAST_PX = 10

# A picture's text cannot be reached from its page, so a copy of the same size is measured in its place.
_LABELS = """async () => {
  document.querySelectorAll("details").forEach(details => details.open = true);
  const labels = [];
  for (const [picture, image] of [...document.querySelectorAll("figure img")].entries()) {
    await image.decode();
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), sign => sign.charCodeAt(0));
    const svg = new DOMParser().parseFromString(new TextDecoder().decode(bytes), "image/svg+xml").documentElement;
    svg.setAttribute("width", image.width);
    svg.setAttribute("height", image.height);
    image.after(svg);
    const frame = svg.getBoundingClientRect();
    for (const text of svg.querySelectorAll("text")) {
      const { left, right, top, bottom } = text.getBoundingClientRect(), { a, b } = text.getScreenCTM();
      const px = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
      const beyond = Math.max(frame.left - left, right - frame.right, frame.top - top, bottom - frame.bottom);
      labels.push({ picture, text: text.textContent, px, beyond, left, right, top, bottom });
    }
    svg.remove();
  }
  return labels;
}"""


def labels_of(browser, html):
    """Each label of each figure: its `text`, its size in `px`, and its box."""
    page = browser.new_page(viewport={"width": WIDTH, "height": 800})
    page.set_content(html)
    labels = page.evaluate(_LABELS)
    assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH
    page.close()
    return labels


def unreadable(labels):
    """Those that are too small, cut off at their picture's edge, or covered by another."""

    def cover(one, other):
        across = min(one["right"], other["right"]) - max(one["left"], other["left"])
        down = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
        return min(across, down) > 4  # a box has some room around its letters

    faults = [f"small: {each['text']}" for each in labels if each["px"] < LEAST_PX]
    faults += [f"cut off: {each['text']}" for each in labels if each["beyond"] > 1]
    pictures = {}
    for label in labels:
        earlier = pictures.setdefault(label["picture"], [])
        faults += [f"covered: {each['text']} by {label['text']}" for each in earlier if cover(each, label)]
        earlier.append(label)
    return faults
