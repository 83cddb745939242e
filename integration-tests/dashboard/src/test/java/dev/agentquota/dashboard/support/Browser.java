package dev.agentquota.dashboard.support;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import com.sun.security.auth.module.UnixSystem;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.logging.Level;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.awaitility.core.ThrowingRunnable;
import org.openqa.selenium.By;
import org.openqa.selenium.Keys;
import org.openqa.selenium.OutputType;
import org.openqa.selenium.WebElement;
import org.openqa.selenium.chrome.ChromeDriver;
import org.openqa.selenium.chrome.ChromeDriverService;
import org.openqa.selenium.chrome.ChromeOptions;
import org.openqa.selenium.logging.LogEntry;
import org.openqa.selenium.logging.LogType;

/** Headless Chromium, found on the PATH with its driver. */
public final class Browser implements AutoCloseable {
    private final ChromeDriver driver;

    public Browser() {
        ChromeOptions options = new ChromeOptions()
                .setBinary(findExecutable("chromium", "chromium-browser", "google-chrome"))
                .addArguments(
                        "--headless",
                        "--disable-gpu",
                        "--disable-quic",
                        "--disable-dev-shm-usage",
                        "--no-first-run",
                        "--disable-background-networking",
                        "--disable-component-update",
                        "--disable-sync",
                        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        if (new UnixSystem().getUid() == 0) {
            options.addArguments("--no-sandbox"); // Chromium refuses to sandbox root
        }
        driver = new ChromeDriver(
                new ChromeDriverService.Builder()
                        .usingDriverExecutable(findExecutable("chromedriver"))
                        .build(),
                options);
    }

    private static File findExecutable(String... names) {
        return Pattern.compile(File.pathSeparator)
                .splitAsStream(System.getenv("PATH"))
                .flatMap(directory -> Stream.of(names).map(name -> new File(directory, name)))
                .filter(File::canExecute)
                .findFirst()
                .orElseThrow(() -> new IllegalStateException(names[0] + " is not on the PATH"));
    }

    /** Opens {@code url} with no cookies, a desktop viewport and the light color scheme. */
    public void openPage(String url) {
        driver.get("about:blank");
        driver.executeCdpCommand("Network.clearBrowserCookies", Map.of());
        drainConsoleErrors();
        resizeViewport(1280, 900);
        setColorScheme("light");
        driver.get(url);
    }

    public void resizeViewport(int width, int height) {
        driver.executeCdpCommand(
                "Emulation.setDeviceMetricsOverride",
                Map.of("width", width, "height", height, "deviceScaleFactor", 1, "mobile", false));
    }

    public void setColorScheme(String colorScheme) {
        driver.executeCdpCommand(
                "Emulation.setEmulatedMedia",
                Map.of("features", List.of(Map.of("name", "prefers-color-scheme", "value", colorScheme))));
    }

    public void setOffline(boolean offline) {
        driver.executeCdpCommand("Network.enable", Map.of());
        driver.executeCdpCommand(
                "Network.emulateNetworkConditions",
                Map.of("offline", offline, "latency", 0, "downloadThroughput", -1, "uploadThroughput", -1));
    }

    /** Clicks a link, and returns the content of the downloaded {@code file}. */
    public String downloadFile(String selector, Path file) throws IOException {
        driver.executeCdpCommand(
                "Browser.setDownloadBehavior",
                Map.of("behavior", "allow", "downloadPath", file.getParent().toString()));
        click(selector);
        waitUntilAsserted(() -> assertThat(file).isNotEmptyFile());
        return Files.readString(file);
    }

    /** Saves a full-page screenshot in the build directory. */
    public void captureScreenshot(String name, int width) throws IOException {
        resizeViewport(width, 900);
        resizeViewport(width, ((Number) evaluateScript("document.documentElement.scrollHeight")).intValue());
        // The charts resize at the next refresh.
        evaluateScript("new Promise(done => setTimeout(done, 1500))");
        Files.write(Path.of("target", name + ".png"), driver.getScreenshotAs(OutputType.BYTES));
    }

    public void click(String selector) {
        waitUntilAsserted(() -> {
            // A form stays busy while its confirmation is open.
            assertThat(driver.findElements(By.cssSelector("body:not(:has(#confirm-dialog[open])) [aria-busy=true]")))
                    .isEmpty();
            findElement(selector).click();
        });
    }

    public void typeText(String selector, CharSequence... text) {
        waitUntilAsserted(() -> findElement(selector).clear());
        findElement(selector).sendKeys(text);
    }

    /** Sends {@code keys} to the focused element. */
    public void pressKeys(CharSequence... keys) {
        driver.switchTo().activeElement().sendKeys(keys);
    }

    /** Presses Tab until the control with the accessible name {@code name} has the focus. */
    public void tabTo(String name) {
        for (int tabCount = 0;
                !driver.switchTo().activeElement().getAccessibleName().equals(name);
                tabCount++) {
            assertThat(tabCount).as("tabs to reach " + name).isLessThan(30);
            pressKeys(Keys.TAB);
        }
    }

    /** Waits until the element at {@code selector} contains all of {@code expectedTexts}. */
    public void assertTextContains(String selector, String... expectedTexts) {
        waitUntilAsserted(() -> assertThat(findElement(selector).getText()).contains(expectedTexts));
    }

    public WebElement findElement(String selector) {
        return driver.findElement(By.cssSelector(selector));
    }

    public Object evaluateScript(String expression) {
        return driver.executeScript("return " + expression);
    }

    /** Returns the console errors logged since the previous call. */
    public List<String> drainConsoleErrors() {
        return driver.manage().logs().get(LogType.BROWSER).getAll().stream()
                .filter(entry -> entry.getLevel().equals(Level.SEVERE))
                .map(LogEntry::getMessage)
                .toList();
    }

    private static void waitUntilAsserted(ThrowingRunnable assertion) {
        await().atMost(Duration.ofMinutes(1))
                .pollDelay(Duration.ZERO)
                .ignoreExceptions()
                .untilAsserted(assertion);
    }

    @Override
    public void close() {
        driver.quit();
    }
}
