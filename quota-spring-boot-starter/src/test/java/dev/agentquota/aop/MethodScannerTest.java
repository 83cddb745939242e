package dev.agentquota.aop;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.Quotas;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.RateLimited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.mockito.Mockito;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.ScopedProxyMode;
import org.springframework.core.annotation.AliasFor;

class MethodScannerTest {
    @RegisterExtension
    final TestApp app = new TestApp();

    @Retention(RetentionPolicy.RUNTIME)
    @RateLimited(quota = "q")
    @interface Metered {
        @AliasFor(annotation = RateLimited.class)
        String maxWait() default "0";
    }

    interface Handler<T> {
        void handle(T value);
    }

    interface OnSubInterface extends Handler<String> {
        @Override
        @RateLimited(quota = "q", key = "#named")
        void handle(String named);
    }

    static class ViaSubInterface implements OnSubInterface {
        @Override
        public void handle(String other) {}
    }

    abstract static class Base<T> implements Handler<T> {
        @Override
        @RateLimited(quota = "q")
        public void handle(T value) {}
    }

    static class Inherited extends Base<String> {}

    static class Overriding extends Base<String> {
        @Override
        public void handle(String value) {}
    }

    static class Bridged implements Handler<String> {
        @Override
        @RateLimited(quota = "q")
        public void handle(String value) {}
    }

    static class Composed implements Handler<String> {
        @Override
        @Metered
        public void handle(String value) {}
    }

    static class AnnotatedAtEveryLevel extends Base<String> implements OnSubInterface {
        @Override
        @RateLimited(quota = "q")
        @ConcurrencyQuota(quota = "q")
        public void handle(String value) {}
    }

    @RateLimited(quota = "q")
    interface OnType extends Handler<String> {}

    static class ViaType implements OnType {
        @Override
        public void handle(String value) {}

        public final void runOutsideInterface() {}
    }

    interface WithDefault extends Handler<String> {
        @Override
        @Metered
        default void handle(String value) {}
    }

    static class ViaDefault implements WithDefault {}

    static Stream<Arguments> provideAnnotationLocations() {
        return Stream.of(
                        ViaSubInterface.class,
                        Inherited.class,
                        Overriding.class,
                        Bridged.class,
                        Composed.class,
                        AnnotatedAtEveryLevel.class,
                        ViaType.class,
                        ViaDefault.class)
                .flatMap(type -> Stream.of(Arguments.of(type, true), Arguments.of(type, false)));
    }

    @ParameterizedTest
    @MethodSource("provideAnnotationLocations")
    @SuppressWarnings("unchecked")
    void enforcesQuotaOnceWithJdkAndCglibProxies(Class<?> type, boolean cglib) {
        app.withProperties("agent-quota.quotas.q.total.rate=5/day", "spring.aop.proxy-target-class=" + cglib)
                .refresh(type);
        Handler<String> handler = app.getBean(Handler.class);
        handler.handle("x");

        assertThat(AopUtils.isCglibProxy(handler)).isEqualTo(cglib);
        assertThat(app.getUsed("q")).isEqualTo(1);
    }

    @RateLimited(value = "2/day", fallback = "getBusyResponse")
    static class SearchTools implements SmartLifecycle {
        @Autowired
        void setQuotas(Quotas quotas) {}

        public String searchWeb() {
            return "web";
        }

        String searchNews() {
            return "news";
        }

        @RateLimited("5/day")
        public String searchWithOwnQuota() {
            return "own";
        }

        public String getBusyResponse() {
            return "busy";
        }

        @Override
        public void start() {}

        @Override
        public void stop() {}

        @Override
        public boolean isRunning() {
            return false;
        }

        @Override
        public String toString() {
            return "tools";
        }
    }

    @Test
    void unannotatedMethodsShareClassLevelQuota() {
        SearchTools tools = app.start(SearchTools.class);
        assertThat(List.of(
                        tools.toString(),
                        tools.searchWithOwnQuota(),
                        tools.searchWeb(),
                        tools.searchNews(),
                        tools.searchWeb(),
                        tools.searchWithOwnQuota()))
                .containsExactly("tools", "own", "web", "news", "busy", "own");
        assertThat(app.getQuotas().names()).containsExactly("search-tools", "search-tools-search-with-own-quota");
    }

    static class EagerBean {
        final List<String> quotaNamesAtConstruction;

        EagerBean(Quotas quotas) {
            quotaNamesAtConstruction = quotas.names();
        }

        @ConcurrencyQuota(quota = "late")
        public void call() {}
    }

    @Lazy
    static class LazyBean {
        @RateLimited(quota = "late", value = "1/day")
        public void call() {}
    }

    @Test
    void lazyBeanDefinesQuotaBeforeInstantiation() {
        EagerBean eagerBean = app.start(EagerBean.class, LazyBean.class);
        eagerBean.call();
        assertThat(((EagerBean) org.springframework.aop.framework.AopProxyUtils.getSingletonTarget(eagerBean))
                        .quotaNamesAtConstruction)
                .contains("late");
        catchRefusal(app.getBean(LazyBean.class)::call);
    }

    interface RemoteApi {
        @RateLimited("1/day")
        void fetch();
    }

    @Configuration(proxyBeanMethods = false)
    static class BeanConfiguration {
        @Bean
        RemoteApi remote() {
            return (RemoteApi) Proxy.newProxyInstance(
                    getClass().getClassLoader(),
                    new Class<?>[] {RemoteApi.class},
                    (proxy, method, arguments) -> method.getName().equals("hashCode") ? 1 : null);
        }

        @Bean
        Bridged original() {
            return new Bridged();
        }

        @Bean
        Handler<String> alias(Bridged original) {
            return original;
        }

        @Bean
        @org.springframework.context.annotation.Scope(value = "prototype", proxyMode = ScopedProxyMode.TARGET_CLASS)
        Composed scoped() {
            return new Composed();
        }
    }

    @Test
    @SuppressWarnings("unchecked")
    void generatedClientsScopedBeansAndBeansWithTwoNamesAreLimitedOnce() {
        app.withProperties("agent-quota.quotas.q.total.rate=5/day").refresh(BeanConfiguration.class);
        app.getBean(RemoteApi.class).fetch();
        assertThat(catchRefusal(app.getBean(RemoteApi.class)::fetch).quota()).isEqualTo("remote-api-fetch");

        app.context.getBean("alias", Handler.class).handle("x");
        app.context.getBean("scoped", Handler.class).handle("x");
        assertThat(app.getUsed("q")).isEqualTo(2);
    }

    interface Configured {
        @RateLimited
        void call();
    }

    @Test
    void mocksAreNotProxiedButDefineQuotasOfMockedClass() {
        for (Class<?> type : List.of(Configured.class, LazyBean.class)) {
            app.context.registerBeanDefinition(type.getSimpleName(), new RootBeanDefinition(type));
            app.context.getBeanFactory().registerSingleton(type.getSimpleName(), Mockito.mock(type));
        }
        app.start(EagerBean.class).call();
        assertThat(app.getQuotas().names()).containsExactly("late");
    }

    static class SelfInjectingBean {
        @Autowired
        SelfInjectingBean self;

        @RateLimited("1/day")
        public void callLimited() {}

        public void callThroughProxy() {
            self.callLimited();
        }
    }

    @Test
    void limitsSelfInjectedBean() {
        SelfInjectingBean bean = app.start(SelfInjectingBean.class);
        bean.callThroughProxy();
        catchRefusal(bean::callThroughProxy);
    }

    static class VendorClient {
        public void search() {}

        public void ping() {}

        @RateLimited(quota = "q")
        public void callAnnotated() {}
    }

    @Test
    void pointcutRuleChargesMatchingMethodsOnce() {
        VendorClient vendor = app.withProperties(
                        "agent-quota.quotas.q.total.rate=2/min",
                        "agent-quota.rules[0].quota=q",
                        "agent-quota.rules[0].max-wait=0",
                        "agent-quota.rules[0].pointcut=execution(* *..*VendorClient.*(..)) && !execution(* ping())")
                .start(VendorClient.class);
        vendor.callAnnotated();
        vendor.ping();
        vendor.search();
        assertThat(catchRefusal(vendor::search).reason()).isEqualTo(Reason.LIMIT);
    }

    @Test
    void pointcutCanSelectBeanByName() {
        app.context.registerBean("limited", VendorClient.class);
        app.context.registerBean("free", VendorClient.class);
        app.withProperties(
                        "agent-quota.quotas.q.total.rate=9/day",
                        "agent-quota.rules[0].quota=q",
                        "agent-quota.rules[0].pointcut=bean(limited)")
                .refresh(Object.class);
        app.context.getBean("free", VendorClient.class).search();
        app.context.getBean("limited", VendorClient.class).search();
        assertThat(app.getUsed("q")).isEqualTo(1);
    }

    @Test
    void enforcesQuotaWhenAopAutoConfigurationIsDisabled() {
        SelfInjectingBean bean = app.withProperties("spring.aop.auto=false").start(SelfInjectingBean.class);
        bean.callLimited();
        catchRefusal(bean::callLimited);
    }
}
