package dev.agentquota.replay;

import com.google.errorprone.annotations.FormatMethod;
import java.util.Locale;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Builds an SVG chart: a row of panels with a percentage y-axis, and a legend. */
final class SvgChart {

    static final int WIDTH = 200;
    static final int HEIGHT = 190;
    private static final int TOP_MARGIN = 56;

    private final StringBuilder markup = new StringBuilder();
    private final int legendColumnCount;
    private int panelIndex;
    private int legendEntryCount;

    SvgChart(String title, int panelCount) {
        int width = 30 + panelCount * (WIDTH + 50);
        legendColumnCount = width / 320;
        appendMarkup(
                "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d 345' font-family='sans-serif' font-size='12' fill='#24292f'>",
                width);
        appendMarkup(
                "<rect width='100%%' height='100%%' fill='#fff'/><text x='50' y='22' font-size='15' font-weight='bold'>%s</text>",
                title);
    }

    void addPanel(String title, Runnable drawContents) {
        appendMarkup(
                "<g transform='translate(%d %d)'><text y='-10' font-weight='bold'>%s</text>",
                50 + panelIndex++ * (WIDTH + 50), TOP_MARGIN, title);
        for (int percent = 0; percent <= 100; percent += 25) {
            int y = HEIGHT - percent * HEIGHT / 100;
            appendMarkup(
                    "<path d='M0 %dh%d' stroke='#e1e4e8'/><text x='-5' y='%d' text-anchor='end'>%d%%</text>",
                    y, WIDTH, y + 4, percent);
        }
        drawContents.run();
        appendMarkup("</g>");
    }

    void addTick(int x, String label) {
        appendMarkup("<text x='%d' y='%d' text-anchor='middle'>%s</text>", x, HEIGHT + 18, label);
    }

    /** Formats a point whose height is {@code fraction} (0 to 1) of the panel. */
    static String formatPoint(int x, double fraction) {
        return x + "," + Math.round(10.0 * HEIGHT * (1 - fraction)) / 10.0;
    }

    void addLine(Stream<String> points, String color, boolean bold) {
        appendMarkup(
                "<polyline points='%s' fill='none' stroke='%s' stroke-width='%s'/>",
                points.collect(Collectors.joining(" ")), color, bold ? "3" : "1.5");
    }

    void addLegendEntry(String color, String label) {
        int x = 50 + legendEntryCount % legendColumnCount * 320;
        int y = 305 + legendEntryCount++ / legendColumnCount * 20;
        appendMarkup(
                "<path d='M%d %dh22' stroke='%s' stroke-width='3'/><text x='%d' y='%d'>%s</text>",
                x, y - 4, color, x + 28, y, label);
    }

    @FormatMethod
    private void appendMarkup(String format, @Nullable Object... values) {
        markup.append(String.format(Locale.ROOT, format, values)).append('\n');
    }

    @Override
    public String toString() {
        return markup + "</svg>\n";
    }
}
